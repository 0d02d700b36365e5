#include "core/sparse.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <string>

#include "core/kernels.h"

namespace hwnas {
namespace {

template <class Index>
void check_indices(const Index* indices, int64_t count, int64_t bound, const char* what) {
  const auto outside = [limit = static_cast<Index>(bound)](Index index) { return (index < 0) | (index >= limit); };
  Index any = 0;  // no early exit, so that the loop vectorises
  for (int64_t k = 0; k < count; ++k) any |= outside(indices[k]);
  if (!any) return;
  const Index bad = *std::find_if(indices, indices + count, outside);
  throw std::invalid_argument(std::string(what) + " holds " + std::to_string(bad) + ", outside 0 to " +
                              std::to_string(bound - 1));
}

template <class Index>
void check_indptr(const Index* indptr, int64_t rows, int64_t edges) {
  Index falls = 0;
  for (int64_t row = 0; row < rows; ++row) falls |= indptr[row] > indptr[row + 1];
  if (falls || indptr[0] != 0 || indptr[rows] != edges)
    throw std::invalid_argument("indptr must rise from 0 to the number of indices, " + std::to_string(edges));
}

template <class Index>
std::vector<int32_t> row_starts(const Index* row_of_edge, int32_t edges, int32_t rows) {
  std::vector<int32_t> indptr(rows + 1);
  for (int32_t edge = 0; edge < edges; ++edge) ++indptr[row_of_edge[edge] + 1];
  std::partial_sum(indptr.begin(), indptr.end(), indptr.begin());
  return indptr;
}

template <class T>
std::vector<T> gather(const std::vector<T>& values, const std::vector<int32_t>& order) {
  std::vector<T> gathered(order.size());
  for (size_t k = 0; k < order.size(); ++k) gathered[k] = values[order[k]];
  return gathered;
}

template <class T>
std::vector<T> in_sorted_order(const T* values, const std::vector<int32_t>& indptr, const std::vector<RowOrigin>& origin) {
  std::vector<T> sorted(indptr.back());
  for (size_t row = 0; row < origin.size(); ++row)
    std::copy_n(values + origin[row].first_entry, indptr[row + 1] - indptr[row], sorted.data() + indptr[row]);
  return sorted;
}

template <class T>
const T* data_or_null(const std::vector<T>& values) {
  return values.empty() ? nullptr : values.data();
}

}  // namespace

int32_t checked_size(int64_t size, const char* what) {
  if (size < 0 || size > kMaxSize)
    throw std::invalid_argument(std::string(what) + " must be from 0 to " + std::to_string(kMaxSize) + ", not " +
                                std::to_string(size));
  return static_cast<int32_t>(size);
}

void validate(const Csr& graph, int64_t edges) {
  checked_size(graph.rows, "the number of rows");
  check_indptr(graph.indptr, graph.rows, checked_size(edges, "the number of edges"));
  check_indices(graph.indices, edges, graph.sources, "indices");
  if (graph.edge_id) check_indices(graph.edge_id, edges, edges, "edge_id");
}

template <class Index>
SparseMatrix SparseMatrix::from_edges(const Index* sources, const Index* targets, int64_t edges, int64_t nodes) {
  Pattern pattern;
  pattern.sources = checked_size(nodes, "num_nodes");
  checked_size(edges, "the number of edges");
  check_indices(sources, edges, nodes, "edge_index");
  check_indices(targets, edges, nodes, "edge_index");
  pattern.indptr = row_starts(targets, edges, nodes);
  if (std::is_sorted(targets, targets + edges)) {
    pattern.indices.assign(sources, sources + edges);
    return SparseMatrix(std::move(pattern));
  }
  pattern.indices.resize(edges);
  pattern.edge_id.resize(edges);
  std::vector<int32_t> next = pattern.indptr;
  for (int32_t edge = 0; edge < edges; ++edge) {
    const int32_t entry = next[targets[edge]]++;
    pattern.indices[entry] = static_cast<int32_t>(sources[edge]);
    pattern.edge_id[entry] = edge;
  }
  return SparseMatrix(std::move(pattern));
}

template <class Index>
SparseMatrix SparseMatrix::from_csr(const int64_t* indptr, int64_t rows, const Index* indices, int64_t edges,
                                    int64_t sources) {
  Pattern pattern;
  pattern.sources = checked_size(sources, "num_sources");
  check_indptr(indptr, checked_size(rows, "the number of rows"), checked_size(edges, "the number of edges"));
  check_indices(indices, edges, sources, "indices");
  pattern.indptr.assign(indptr, indptr + rows + 1);
  pattern.indices.assign(indices, indices + edges);
  return SparseMatrix(std::move(pattern));
}

template SparseMatrix SparseMatrix::from_edges(const int32_t*, const int32_t*, int64_t, int64_t);
template SparseMatrix SparseMatrix::from_edges(const int64_t*, const int64_t*, int64_t, int64_t);
template SparseMatrix SparseMatrix::from_csr(const int64_t*, int64_t, const int32_t*, int64_t, int64_t);
template SparseMatrix SparseMatrix::from_csr(const int64_t*, int64_t, const int64_t*, int64_t, int64_t);

SparseMatrix SparseMatrix::with_weight(const float* weight) const {
  SparseMatrix weighted(shared_);
  if (weight) weighted.weights_[kForward].natural.assign(weight, weight + shared_->forward.indices.size());
  return weighted;
}

Csr SparseMatrix::Pattern::view() const {
  return {indptr.data(), indices.data(), nullptr, data_or_null(edge_id), static_cast<int32_t>(indptr.size() - 1),
          sources};
}

SparseMatrix::Pattern SparseMatrix::Pattern::transposed() const {
  const Csr forward = view();
  Pattern result;
  result.sources = forward.rows;
  result.indptr = row_starts(forward.indices, forward.edges(), forward.sources);
  result.indices.resize(forward.edges());
  result.edge_id.resize(forward.edges());
  std::vector<int32_t> next = result.indptr;
  for (int32_t row = 0; row < forward.rows; ++row)
    for (int32_t position = indptr[row]; position < indptr[row + 1]; ++position) {
      const int32_t entry = next[indices[position]]++;
      result.indices[entry] = row;
      result.edge_id[entry] = position;
    }
  return result;
}

// Rows move only within a window, so that results are still written to memory nearly in order.
void SparseMatrix::Pattern::sort_rows() {
  constexpr int32_t kWindow = 1024, kLengths = 256;
  const int32_t rows = view().rows;
  const auto length = [&](int32_t row) { return indptr[row + 1] - indptr[row]; };
  std::vector<RowOrigin> order(rows);
  for (int32_t first = 0; first < rows; first += kWindow) {
    const int32_t last = std::min(first + kWindow, rows);
    int32_t next[kLengths + 2] = {first};
    for (int32_t row = first; row < last; ++row) ++next[std::min(length(row), kLengths) + 1];
    std::partial_sum(std::begin(next), std::end(next), next);
    for (int32_t row = first; row < last; ++row) order[next[std::min(length(row), kLengths)]++] = {row, indptr[row]};
  }
  std::vector<int32_t> starts(rows + 1);
  for (int32_t row = 0; row < rows; ++row) starts[row + 1] = starts[row] + length(order[row].row);
  sorted_indices = in_sorted_order(indices.data(), starts, order);
  origin = std::move(order);
  sorted_indptr = std::move(starts);
}

SparseMatrix::Pattern& SparseMatrix::pattern(Form form) {
  if (form == kForward) return shared_->forward;
  if (!shared_->backward) shared_->backward = shared_->forward.transposed();
  return *shared_->backward;
}

Csr SparseMatrix::view(Form form) {
  const Pattern& stored = pattern(form);
  const std::vector<float>& given = weights_[kForward].natural;
  std::vector<float>& weight = weights_[form].natural;
  if (form != kForward && weight.empty()) {
    if (!given.empty()) weight = gather(given, stored.edge_id);
    if (form == kTransposedMean) {
      const std::vector<int32_t>& indptr = shared_->forward.indptr;
      weight.resize(stored.indices.size(), 1.0f);
      for (size_t entry = 0; entry < weight.size(); ++entry)
        weight[entry] /= indptr[stored.indices[entry] + 1] - indptr[stored.indices[entry]];
    }
  }
  Csr csr = stored.view();
  csr.weight = data_or_null(weight);
  return csr;
}

Csr SparseMatrix::sorted_view(Form form) {
  constexpr int kRequestsToRepay = 8, kMostEdges = 1 << 24;
  Csr csr = view(form);
  if (csr.edges() > kMostEdges) return csr;  // waiting for memory, which is then scarce, hides any gain
  Weights& weights = weights_[form];
  if (weights.sorted_requests < kRequestsToRepay) {
    ++weights.sorted_requests;
    return csr;
  }
  Pattern& stored = pattern(form);
  if (stored.sorted_indptr.empty()) stored.sort_rows();
  if (csr.weight && weights.sorted.empty()) weights.sorted = in_sorted_order(csr.weight, stored.sorted_indptr, stored.origin);
  csr.indptr = stored.sorted_indptr.data();
  csr.indices = stored.sorted_indices.data();
  csr.weight = data_or_null(weights.sorted);
  csr.origin = stored.origin.data();
  return csr;
}

Csr SparseMatrix::transposed_as_given() {
  Csr csr = view(kTransposed);
  if (shared_->forward.edge_id.empty()) return csr;
  std::vector<int32_t>& given_id = shared_->backward_given_id;
  if (given_id.empty()) given_id = gather(shared_->forward.edge_id, shared_->backward->edge_id);
  csr.edge_id = given_id.data();
  return csr;
}

}  // namespace hwnas
