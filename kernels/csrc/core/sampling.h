// Neighbour sampling, for training on a graph that is too large to take whole.
#pragma once

#include <vector>

#include "core/types.h"

namespace hwnas {

// Nodes are numbered in the order found, the seeds first. Edges are sorted by their target.
struct Sample {
  std::vector<int32_t> nodes;             // their numbers in the whole graph
  std::vector<int32_t> within;            // how many are at most 0, 1, ... hops from a seed
  std::vector<int32_t> sources, targets;  // of each edge, in the sample's numbers
  std::vector<int32_t> entries;           // where each edge is in the whole graph's indices
};

// A node found at hop h keeps at most fanouts[h] of its edges, each with the same chance and none twice.
// The arrays are too large to check beforehand, so whatever is read is checked then.
Sample sample_neighbours(const Csr& graph, int32_t edges, Matrix<const int32_t> seeds, const std::vector<int32_t>& fanouts,
                         uint64_t seed);

}  // namespace hwnas
