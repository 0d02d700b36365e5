"""One side of one row of the wide benchmark: python wide_jobs.py NAME, in a folder that test_wide.py made.

A job that returns a function is a call from Python: the last line printed is the time of that function.
"""

import sys
import time


def _pandas_graph():
    import numpy as np
    import pandas as pd

    nodes, edges = pd.read_csv("graph/nodes.csv", index_col="id"), pd.read_csv("graph/edges.csv")
    source, target = (nodes.index.get_indexer(edges[end]) for end in ("source", "target"))
    keys = np.sort(np.concatenate([source * len(nodes) + target, target * len(nodes) + source]))
    keys = keys[np.diff(keys, prepend=-1) > 0]
    x = nodes.drop(columns="label")
    return nodes.index, ((x - x.mean()) / x.std()).to_numpy(np.float32), np.stack(np.divmod(keys, len(nodes)))


def _stock():
    from peers import Peer, Stock

    import hwnas
    from hwnas.training.start import usual_training

    data = hwnas.load("graph")
    return Peer(Stock("gcn", data, usual_training(data)), data)


def load():
    import hwnas

    return lambda: hwnas.load("graph")


def peer_load():
    return _pandas_graph


def peer_info():
    _pandas_graph()


def train():
    import hwnas

    data = hwnas.load("graph")
    return lambda: hwnas.train(hwnas.preset("gcn"), data, epochs=5)


def peer_train():
    peer = _stock()
    return lambda: peer.test(epochs=5)


def forward(target):
    import hwnas

    run = hwnas.open_run("run")
    runner = hwnas.compile(run.pick("best"), target)
    inputs = runner.prepare(run.data.graph)
    return lambda: runner(inputs)


def peer_forward():
    from deployment_peers import at_its_best

    peer = _stock()
    return at_its_best(peer.model.eval(), peer.data.graph)


def pagerank():
    import hwnas
    from hwnas.runtime.engineering import generators

    graph = hwnas.load("graph").graph
    return lambda: generators.pagerank(generators.Structure(graph))


def peer_pagerank():
    import igraph

    ids, _, edges = _pandas_graph()
    return lambda: igraph.Graph(len(ids), edges[:, edges[0] < edges[1]].T).pagerank()


def peer_export():
    import torch
    from torch_geometric.nn import GCN

    _, x, edges = _pandas_graph()
    inputs = torch.from_numpy(x), torch.from_numpy(edges)
    torch.onnx.export(
        GCN(x.shape[1], 64, 2, 47).eval(), inputs, "stock.onnx", external_data=False, verbose=False
    )


def peer_predict():
    import onnxruntime
    import pandas as pd
    from scipy.special import softmax

    ids, *inputs = _pandas_graph()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("stock.onnx", options)
    (logits,) = session.run(
        None, dict(zip((each.name for each in session.get_inputs()), inputs, strict=True))
    )
    pd.DataFrame(softmax(logits, axis=1), ids).assign(prediction=logits.argmax(axis=1)).to_csv("peer.csv")


def _study():
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    storage = JournalStorage(JournalFileBackend("study.log"))
    return optuna.create_study(
        storage=storage, study_name="peer", directions=["maximize", "minimize"], load_if_exists=True
    )


def open_run():
    import hwnas

    return lambda: hwnas.open_run("long").records()


def peer_open():
    return _study


def peer_front():
    print(_study().best_trials)


def peer_report():
    from optuna.visualization import plot_pareto_front

    plot_pareto_front(_study()).write_html("peer.html")


if __name__ == "__main__" and (call := globals()[sys.argv[1]](*sys.argv[2:])):
    times = []
    while len(times) < 2 or sum(times) < 1.5:  # the first call loads libraries
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    print(min(times))
