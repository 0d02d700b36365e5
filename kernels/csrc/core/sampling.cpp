#include "core/sampling.h"

#include <algorithm>
#include <random>
#include <stdexcept>

namespace hwnas {

Sample sample_neighbours(const Csr& graph, int32_t edges, Matrix<const int32_t> seeds, const std::vector<int32_t>& fanouts,
                         uint64_t seed) {
  Sample sample;
  std::vector<int32_t> position(graph.rows, -1);
  const auto place = [&](int32_t node) {
    if (node < 0 || node >= graph.rows) throw std::invalid_argument("seeds and indices must be nodes of the graph");
    if (position[node] < 0) {
      position[node] = sample.nodes.size();
      sample.nodes.push_back(node);
    }
    return position[node];
  };
  for (int32_t k = 0; k < seeds.width; ++k)
    if (place(seeds.data[k]) != k) throw std::invalid_argument("seeds must be distinct");
  sample.within.push_back(seeds.width);

  std::mt19937_64 random(seed);
  int32_t target = 0;
  for (const int32_t fanout : fanouts) {
    if (fanout < 1) throw std::invalid_argument("a fanout must be at least 1");
    const size_t first = sample.entries.size();
    for (; target < sample.within.back(); ++target) {
      const int64_t begin = graph.indptr[sample.nodes[target]], end = graph.indptr[sample.nodes[target] + 1];
      if (begin < 0 || end < begin || end > edges) throw std::invalid_argument("indptr must rise within the indices");
      // Evenly spaced picks from a random start.
      const int64_t degree = end - begin, kept = std::min<int64_t>(degree, fanout);
      const int64_t start = kept < degree ? random() % degree : 0;
      for (int64_t k = 0; k < kept; ++k) sample.entries.push_back(begin + (start + k * degree) / kept);
      sample.targets.insert(sample.targets.end(), kept, target);
    }
    // A loop of its own, so that many cache misses are in flight at once.
    for (size_t k = first; k < sample.entries.size(); ++k) sample.sources.push_back(graph.indices[sample.entries[k]]);
    for (size_t k = first; k < sample.sources.size(); ++k) sample.sources[k] = place(sample.sources[k]);
    sample.within.push_back(sample.nodes.size());
  }
  return sample;
}

}  // namespace hwnas
