"""A table of SMILES as a set of graphs. Stored models depend on the order of the features here."""

from typing import Any

import numpy as np
from scipy import sparse

from ..errors import InputError, missing_extra
from ..raw import RawGraph
from .ids import complete_ids, first_repeat, has_id_name, id_values, refuse_repeats
from .table import Cells, Table, name_words
from .values import is_text, text

MAX_SMILES_LENGTH = 10_000

_ELEMENTS = (6, 7, 8, 9, 15, 16, 17, 35, 53, 5, 14, 34, 33, 1, 3, 11, 19, 12, 20, 26, 29, 30, 50, 78)
_ELEMENT_SLOT = np.full(256, len(_ELEMENTS))
_ELEMENT_SLOT[list(_ELEMENTS)] = range(len(_ELEMENTS))
# Element, neighbours, charge, hydrogens, hybridisation, chirality, aromatic, smallest ring.
_ATOM_WIDTHS = np.array([len(_ELEMENTS) + 1, 6, 3, 5, 6, 3, 2, 7])
# Order, conjugated, in a ring, stereo.
_BOND_WIDTHS = np.array([5, 2, 2, 4])
_BOND_SLOT = {1: 0, 2: 1, 3: 2, 12: 3}  # RDKit's single, double, triple and aromatic


def smiles_column(table: Table) -> Cells | None:
    named = [cells for cells in table if "smiles" in name_words(cells.name) and is_text(cells.values)]
    exact = table.find("smiles", "smile", "smi")
    if exact is not None or named:
        return named[0] if exact is None else exact
    return next((cells for cells in table if name_words(cells.name) in (["mol"], ["molecule"])), None)


def from_smiles(table: Table, smiles: Cells, id: str | None, usual_id: str | None) -> RawGraph:
    """Only a molecule's structure gives features. Other columns are often measurements of the label."""
    strings = text(smiles).to_pylist()
    atoms, bonds, sizes = _parse_all(strings)
    kept, failed = np.flatnonzero(sizes), np.flatnonzero(sizes == 0)
    shown = ", ".join(f"row {smiles.row(at)} {(strings[at] or '')[:40]!r}" for at in failed[:20])
    shown += f" and {len(failed) - 20:,} more" * (len(failed) > 20)
    if len(kept) == 0:
        raise InputError(f"{table.file}: no value in the column {smiles.name!r} is valid SMILES: {shown}")
    table = table.take(kept)
    smiles = table.get(smiles.name)
    chosen = _id_column(table, smiles, id, usual_id)
    atoms[:, 0] = _ELEMENT_SLOT[atoms[:, 0]]
    raw = RawGraph(
        table.file,
        len(atoms),
        np.hstack([bonds[:, :2].T, bonds[:, 1::-1].T]),
        directed=False,
        x=_one_hot(atoms, _ATOM_WIDTHS),
        matrix_kind="atoms",
        edge_attr=np.tile(_one_hot(bonds[:, 2:], _BOND_WIDTHS).toarray(), (2, 1)),
        graph_ptr=np.concatenate([[0], np.cumsum(sizes[kept])]),
        graph_ids=id_values(chosen).to_numpy(),
        id_column=chosen.name,
        graph_table=Table(table.file, (cells for cells in table if cells not in (smiles, chosen))),
    )
    raw.roles += [(table.file, smiles.name, "molecule"), (table.file, chosen.name, "graph id")][
        : 1 + (chosen is not smiles)
    ]
    if len(failed):
        raw.notes.append(
            f"{table.file}: left out {len(failed):,} of {len(sizes):,} rows with unparseable SMILES: {shown}."
        )
    return raw


def _id_column(table: Table, smiles: Cells, id: str | None, usual_id: str | None) -> Cells:
    if id is not None:
        chosen = table.get(id)
        if chosen is not smiles:
            refuse_repeats(complete_ids(chosen), chosen)
        return chosen
    for cells in sorted(table, key=lambda cells: (cells is not table.find(usual_id or ""), not cells.named)):
        if cells is table.find(usual_id or "") or has_id_name(cells):
            ids = id_values(cells)
            if cells is smiles or (not ids.null_count and not first_repeat(ids)):
                return cells
    return smiles


def _parse_all(strings: list[str | None]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Atoms' and bonds' properties, and the size of each molecule, which is 0 if it cannot be parsed."""
    try:
        from rdkit import Chem, rdBase
    except ImportError as error:
        raise missing_extra("reading SMILES", "chem") from error
    atoms: list[int] = []
    bonds: list[int] = []
    sizes = np.zeros(len(strings), np.int64)
    with rdBase.BlockLogs():
        for at, string in enumerate(strings):
            # RDKit would read "N/A ..." or "no data" up to the space, and take the rest for a name.
            usable = string and len(string) <= MAX_SMILES_LENGTH and " " not in string.partition(" |")[0]
            molecule = Chem.MolFromSmiles(string) if usable else None
            if molecule is not None:
                sizes[at] = molecule.GetNumAtoms()
                _describe(molecule, atoms, bonds)
    as_rows = np.array(atoms, np.int32).reshape(-1, len(_ATOM_WIDTHS))
    return as_rows, np.array(bonds, np.int32).reshape(-1, 2 + len(_BOND_WIDTHS)), sizes


def _describe(molecule: Any, atoms: list[int], bonds: list[int]) -> None:
    start = len(atoms) // len(_ATOM_WIDTHS)
    rings = molecule.GetRingInfo()
    for at in range(molecule.GetNumAtoms()):
        atom = molecule.GetAtomWithIdx(at)
        # R or S, unlike the chiral tag, does not depend on how the SMILES was written.
        chirality = 1 + (atom.GetProp("_CIPCode") == "S") if atom.HasProp("_CIPCode") else 0
        atoms += (
            atom.GetAtomicNum(),
            atom.GetDegree(),
            atom.GetFormalCharge() + 1,
            atom.GetTotalNumHs(),
            atom.GetHybridization() - 1,
            chirality,
            atom.GetIsAromatic(),
            rings.MinAtomRingSize(at) - 2,
        )
    for at in range(molecule.GetNumBonds()):
        bond = molecule.GetBondWithIdx(at)
        ends = start + bond.GetBeginAtomIdx(), start + bond.GetEndAtomIdx()
        bonds += (
            *ends,
            _BOND_SLOT.get(bond.GetBondType(), 4),
            bond.GetIsConjugated(),
            bond.IsInRing(),
            bond.GetStereo(),
        )


def _one_hot(properties: np.ndarray, widths: np.ndarray) -> sparse.csr_array:
    columns = np.clip(properties, 0, widths - 1) + np.cumsum(widths) - widths
    pointer = np.arange(len(columns) + 1) * len(widths)
    return sparse.csr_array(
        (np.ones(columns.size, np.float32), columns.ravel(), pointer), (len(columns), widths.sum())
    )
