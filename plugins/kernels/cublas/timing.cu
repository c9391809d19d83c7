// Autotuning: times a product's algorithms, on random operands of its own.
#include <fstream>
#include <m3d/cuda_kernel.hpp>
#include <m3d/support/io/cache.hpp>

#include "algorithms.hpp"

namespace m3d::cublas {
namespace {

constexpr int rounds = 4;  ///< After one that only loads the kernels.
/// Less is within the noise, and the first algorithm is the best guess.
constexpr double least_gain = 0.02;

/// Zeros would be quicker than real numbers, as they draw less power.
__global__ void noise_kernel(uint32_t* words, int64_t count, uint32_t random, uint32_t fixed) {
  cuda::for_each_pack<1>(count, [&](int64_t i, int64_t /*left*/) {
    words[i] = (static_cast<uint32_t>(random_bits(1, i, 0)) & random) | fixed;
  });
}

/// Memory and events that last as long as one product's timing.
class Bench {
 public:
  explicit Bench(const Launch& launch) : launch_(launch) {}
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;
  ~Bench() {
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
    for (void* memory : memories_) cudaFree(memory);
  }

  void* allocate(std::size_t bytes) {
    cuda::check(cudaMalloc(&memories_.emplace_back(), std::max<std::size_t>(bytes, 1)), "cudaMalloc");
    return memories_.back();
  }
  /// Gives a matrix memory, with numbers of either sign that are a little below 1.
  void provide(Matrix& matrix) {
    const int64_t elements = (matrix.batch - 1) * matrix.batch_stride + matrix.rows * matrix.stride;
    const int64_t words = cuda::divide_up(elements * bytes_of(matrix.dtype), 4);
    matrix.address = reinterpret_cast<uintptr_t>(allocate(words * 4));
    const auto [random, fixed] = matrix.dtype == M3D_FP32   ? std::pair(0x81FFFFFFU, 0x3C000000U)
                                 : matrix.dtype == M3D_BF16 ? std::pair(0x81FF81FFU, 0x3C003C00U)
                                 : matrix.dtype == M3D_FP16 ? std::pair(0x8FFF8FFFU, 0x20002000U)
                                                            : std::pair(0x9F9F9F9FU, 0x20202020U);
    cuda::launch(noise_kernel, cuda::pack_grid<8>(words), launch_, matrix.data<uint32_t>(), words, random,
                 fixed);
  }
  cudaEvent_t mark() {
    cuda::check(cudaEventCreateWithFlags(&events_.emplace_back(), cudaEventDefault),
                "cudaEventCreateWithFlags");
    cuda::check(cudaEventRecord(events_.back(), cuda::native(launch_.stream())), "cudaEventRecord");
    return events_.back();
  }

 private:
  const Launch& launch_;
  std::vector<void*> memories_;
  std::vector<cudaEvent_t> events_;
};

int64_t time_algorithms(const Provider& provider, Product product, const Launch& launch) {
  const Algorithms algorithms(provider, product);
  Bench bench(launch);
  std::size_t workspace = 0;
  Work(provider, workspace).multiply(product);
  const Work work(provider, launch, bench.allocate(workspace));
  product.for_each_matrix([&](Matrix& matrix) { bench.provide(matrix); });

  // The GPU's clock sinks as it warms, so every other round goes backwards.
  struct Trial {
    int algorithm;
    cudaEvent_t start, end;
  };
  std::vector<Trial> trials;
  for (int round = 0; round <= rounds; ++round) {
    for (int i = 0; i < algorithms.count(); ++i) {
      const int algorithm = round % 2 == 0 ? i : algorithms.count() - 1 - i;
      cudaEvent_t start = bench.mark();
      algorithms.run(work, product, algorithm);
      if (round > 0) trials.push_back({algorithm, start, bench.mark()});
    }
  }
  cuda::check(cudaEventSynchronize(trials.back().end), "timing a product");
  std::vector<float> totals(algorithms.count());
  for (const Trial& trial : trials) {
    float milliseconds = 0;
    cuda::check(cudaEventElapsedTime(&milliseconds, trial.start, trial.end), "cudaEventElapsedTime");
    totals[trial.algorithm] += milliseconds;
  }
  const auto best = std::min_element(totals.begin(), totals.end());
  return *best < totals[0] * (1 - least_gain) ? best - totals.begin() : 0;
}

}  // namespace

// With the cache, two runs on one machine choose alike, and so give the same bits.
int64_t fastest_algorithm(const Provider& provider, const Product& product, const Launch& launch) {
  const std::string key = Algorithms(provider, product).key(provider, product);
  std::filesystem::path entry;
  std::optional<io::FileLock> lock;
  try {
    entry = io::cache_root() / "tuning" / io::entry_name(provider.gpu, std::hash<std::string>()(key));
    lock.emplace(entry);
  } catch (const Error&) {  // A run needs no cache.
    return time_algorithms(provider, product, launch);
  }
  std::ifstream known(entry);
  int64_t algorithm = 0;
  if (std::string line;
      known >> algorithm >> std::ws && std::getline(known, line) && line == key && algorithm >= 0)
    return algorithm;
  algorithm = time_algorithms(provider, product, launch);
  std::ofstream(entry) << algorithm << ' ' << key << '\n';
  return algorithm;
}

}  // namespace m3d::cublas
