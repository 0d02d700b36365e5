#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "core/sampling.h"
#include "python/bindings.h"

namespace hwnas::python {
namespace {

template <class Index>
SparseMatrix from_edges(Arrays& arrays, nb::handle edge_index, int64_t nodes) {
  const auto edges = arrays.matrix<const Index>(edge_index, "edge_index", 2);
  return SparseMatrix::from_edges(edges.row(0), edges.row(1), edges.width, nodes);
}

template <class Index>
SparseMatrix from_csr(Arrays& arrays, nb::handle indptr, nb::handle indices, int64_t sources) {
  const auto entries = arrays.vector<const Index>(indices, "indices");
  const auto widen = [](auto starts) { return std::vector<int64_t>(starts.data, starts.data + starts.width); };
  const std::vector<int64_t> starts = arrays.holds<int32_t>(indptr, "indptr")
                                          ? widen(arrays.vector<const int32_t>(indptr, "indptr"))
                                          : widen(arrays.vector<const int64_t>(indptr, "indptr"));
  require(!starts.empty(), "indptr must not be empty");
  return SparseMatrix::from_csr(starts.data(), starts.size() - 1, entries.data, entries.width, sources);
}

// Python only ever sees copies, so nothing can change the checked indices.
nb::object copy_of(const int32_t* values, int32_t count) {
  auto* copy = new int32_t[count];
  std::copy_n(values, count, copy);
  const nb::capsule owner(copy, [](void* data) noexcept { delete[] static_cast<int32_t*>(data); });
  return nb::cast(nb::ndarray<nb::numpy, int32_t>(copy, {static_cast<size_t>(count)}, owner));
}

nb::tuple arrays_of(const Csr& csr) {
  return nb::make_tuple(copy_of(csr.indptr, csr.rows + 1), copy_of(csr.indices, csr.edges()),
                        csr.edge_id ? copy_of(csr.edge_id, csr.edges()) : nb::none());
}

nb::tuple sample(nb::handle indptr, nb::handle indices, nb::handle seeds, const std::vector<int32_t>& fanouts,
                 uint64_t seed) {
  Arrays arrays;
  const auto starts = arrays.vector<const int32_t>(indptr, "indptr");
  const auto entries = arrays.vector<const int32_t>(indices, "indices");
  require(starts.width > 0, "indptr must not be empty");
  const Csr graph{starts.data, entries.data, nullptr, nullptr, starts.width - 1, starts.width - 1};
  const Sample found = sample_neighbours(graph, entries.width, arrays.vector<const int32_t>(seeds, "seeds"), fanouts, seed);
  const auto copy = [](const std::vector<int32_t>& values) { return copy_of(values.data(), values.size()); };
  return nb::make_tuple(copy(found.nodes), copy(found.within), copy(found.sources), copy(found.targets),
                        copy(found.entries));
}

void bind_matrix(nb::module_& module) {
  nb::class_<SparseMatrix>(module, "SparseMatrix")
      .def_static("from_edges",
                  [](nb::handle edge_index, int64_t nodes) {
                    Arrays arrays;
                    return arrays.holds<int32_t>(edge_index, "edge_index") ? from_edges<int32_t>(arrays, edge_index, nodes)
                                                                           : from_edges<int64_t>(arrays, edge_index, nodes);
                  })
      .def_static("from_csr",
                  [](nb::handle indptr, nb::handle indices, int64_t sources) {
                    Arrays arrays;
                    return arrays.holds<int32_t>(indices, "indices") ? from_csr<int32_t>(arrays, indptr, indices, sources)
                                                                     : from_csr<int64_t>(arrays, indptr, indices, sources);
                  })
      .def("with_weight",
           [](SparseMatrix& matrix, nb::handle weight) {
             Arrays arrays;
             return matrix.with_weight(arrays.vector<const float>(Optional{weight}, "weight", matrix.view().edges()).data);
           },
           nb::arg().none())
      .def("arrays", [](SparseMatrix& matrix) { return arrays_of(matrix.view()); })
      .def("transposed_arrays", [](SparseMatrix& matrix) { return arrays_of(matrix.view(SparseMatrix::kTransposed)); });
}

}  // namespace
}  // namespace hwnas::python

NB_MODULE(_core, module) {
  nanobind::set_leak_warnings(false);  // torch keeps autograd nodes, and so graphs, alive past shutdown
  module.def("variants", &hwnas::variants, "The instruction sets that this processor can run, the fastest last.");
  module.def("variant", &hwnas::variant, "The instruction set in use.");
  module.def("use_variant", &hwnas::use_variant, "Run all kernels on one of variants() from now on.");
  module.def("checked_size", &hwnas::checked_size);
  module.def("sample_neighbours", &hwnas::python::sample);
  hwnas::python::bind_matrix(module);
  hwnas::python::bind_float(module);
  hwnas::python::bind_attention(module);
  hwnas::python::bind_integer(module);
}
