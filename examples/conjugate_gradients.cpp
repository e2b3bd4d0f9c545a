// Solves Poisson's equation on a square by pipelined conjugate gradients (Ghysels and Vanroose).
// An iteration has one allreduce, which crosses between the sites while the matrix is applied.
//
// COPPICE_NETWORK=examples/networks/two-sites.toml coppice run -n 4 conjugate_gradients
#include <coppice/connect.hpp>

#include <array>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <span>
#include <stdexcept>
#include <vector>

using field = std::vector<double>;

constexpr int side = 48;

/// This rank's rows of the grid.
class strip {
 public:
  explicit strip(coppice::communicator& comm)
      : comm_(comm),
        first_row_(side * comm.rank() / comm.size()),
        rows_(side * (comm.rank() + 1) / comm.size() - first_row_) {}

  field zeros() const { return field(rows_ * side); }

  /// Something that is no eigenvector, or one iteration would find it.
  field known_answer() const {
    field answer = zeros();
    for (int i = 0; i < rows_ * side; ++i) answer[i] = std::sin(0.01 * (first_row_ * side + i));
    return answer;
  }

  /// The five-point Laplacian, with zeros around the grid.
  field apply(const field& v) {
    field above(side);
    field below(side);
    std::vector<coppice::request> edges;
    const auto swap_edge = [&](int peer, std::span<const double> ours, field& theirs) {
      if (peer < 0 || peer == comm_.size()) return;
      edges.push_back(comm_.ireceive(theirs, peer));
      edges.push_back(comm_.isend(ours, peer));
    };
    swap_edge(comm_.rank() - 1, std::span(v).first(side), above);
    swap_edge(comm_.rank() + 1, std::span(v).last(side), below);

    field result = zeros();
    for (int i = 0; i < rows_ * side; ++i) {
      result[i] = 4 * v[i];
      if (i % side > 0) result[i] -= v[i - 1];
      if (i % side < side - 1) result[i] -= v[i + 1];
      if (i / side > 0) result[i] -= v[i - side];
      if (i / side < rows_ - 1) result[i] -= v[i + side];
    }
    for (coppice::request& edge : edges) edge.wait();
    for (int column = 0; column < side; ++column) {
      result[column] -= above[column];
      result[(rows_ - 1) * side + column] -= below[column];
    }
    return result;
  }

 private:
  coppice::communicator& comm_;
  int first_row_;
  int rows_;
};

double dot(const field& a, const field& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// Improves `x`, from zero, until the residual `r` is negligible. Returns the iterations.
int solve(coppice::communicator& comm, strip& grid, field r, field& x) {
  field w = grid.apply(r);  // w = A r, s = A p and z = A s are kept up without applying A again
  field p = grid.zeros();
  field s = p;
  field z = p;
  std::array<double, 2> sums{};
  coppice::prepared_call add_up = comm.prepare_allreduce(sums, std::plus{});
  double alpha = 1;
  double last_norm = 1;
  int iteration = 0;
  for (; iteration < side * side; ++iteration) {
    sums = {dot(r, r), dot(w, r)};
    coppice::request added = add_up.start();
    const field q = grid.apply(w);
    added.wait();

    const auto [norm, curvature] = sums;
    if (norm < 1e-18) break;  // all ranks have the same bits, so all stop together
    const double beta = iteration == 0 ? 0 : norm / last_norm;
    alpha = norm / (curvature - beta * norm / alpha);
    last_norm = norm;
    for (std::size_t i = 0; i < x.size(); ++i) {
      z[i] = q[i] + beta * z[i];
      s[i] = w[i] + beta * s[i];
      p[i] = r[i] + beta * p[i];
      x[i] += alpha * p[i];
      r[i] -= alpha * s[i];
      w[i] -= alpha * z[i];
    }
  }
  return iteration;
}

int main() try {
  coppice::communicator comm = coppice::connect({.progress_thread = true});
  if (comm.size() > side) throw std::invalid_argument("there are more ranks than rows");
  strip grid(comm);
  const field answer = grid.known_answer();
  field x = grid.zeros();
  const int iterations = solve(comm, grid, grid.apply(answer), x);

  double error = 0;
  for (std::size_t i = 0; i < x.size(); ++i) error += std::abs(x[i] - answer[i]);
  comm.allreduce(error, std::plus{});
  error /= side * side;
  if (comm.rank() == 0) std::printf("%d iterations, mean error %.1e\n", iterations, error);
  return error < 1e-7 ? 0 : 1;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
