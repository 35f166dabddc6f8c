// Soft-DTW's two sweeps as CUDA kernels behind XLA's FFI. `kernels.py` compiles and calls them.
//
// A block sweeps one strip of a matrix's rows. A thread owns a row and walks along it in chunks of four cells,
// one step behind the thread that it depends on, so the front is an anti-diagonal of chunks. That reads the
// matrices where they lie, 16 bytes at a time, and needs one barrier for four cells. Neighbouring rows meet in
// shared memory, and neighbouring strips in global memory, so the strips of a long matrix run at the same time.
// Whatever does not depend on the recursion is loaded ahead.

#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "xla/ffi/api/ffi.h"

#ifndef STRIP_ROWS
#define STRIP_ROWS 128
#endif
#ifndef REPORT_CHUNKS
#define REPORT_CHUNKS 8  // a strip reports its progress this often, since each report costs a fence
#endif

namespace {

namespace ffi = xla::ffi;

constexpr int kCells = 4;

template <typename T>
struct alignas(16) Chunk {
  T cell[kCells];
};

template <typename T>
__device__ Chunk<T> Filled(T value) {
  return {{value, value, value, value}};
}

template <typename T>
__device__ T Closed() {
  return -T(INFINITY);
}

// This block's strip, and its place in the chain of a matrix's strips.
//
// Blocks take their strips in the order in which they start, as in CUB's decoupled look-back. So a block waits
// only for one that is already running. A matrix's counters start at 0. The first counts the strips that are
// taken, and counter s the chunks that strip s - 1 has finished.
class Strip {
 public:
  int matrix, index;

  __device__ Strip(int32_t* progress, int rows) : strips_((rows + blockDim.x - 1) / blockDim.x) {
    __shared__ int taken;
    matrix = blockIdx.x / strips_, progress += int64_t{matrix} * rows;
    if (threadIdx.x == 0) taken = atomicAdd(progress, 1);
    __syncthreads();
    index = taken, counter_ = progress + index;
  }

  // The first lane returns once the strip before has finished this many chunks.
  __device__ void Await(int chunks) {
    if (threadIdx.x > 0 || index == 0 || chunks <= seen_) return;
    while ((seen_ = counter_[0]) < chunks) __nanosleep(20);
    __threadfence();
  }

  // The last lane tells the next strip.
  __device__ void Report(int chunks, int all) const {
    if (threadIdx.x + 1 < blockDim.x || index + 1 == strips_ || (chunks % REPORT_CHUNKS && chunks < all)) return;
    __threadfence();
    counter_[1] = chunks;
  }

 private:
  volatile int32_t* counter_;
  int strips_, seen_ = 0;
};

template <typename T>
struct Matrix {
  Chunk<T>* data;
  int rows, chunks;

  __device__ Matrix InBatch(int index) const { return {data + int64_t{index} * rows * chunks, rows, chunks}; }
  __device__ bool Has(int row, int chunk) const {
    return 0 <= row && row < rows && 0 <= chunk && chunk < chunks;
  }
  __device__ Chunk<T>& At(int row, int chunk) const { return data[int64_t{row} * chunks + chunk]; }
  __device__ Chunk<T> Get(int row, int chunk, T outside) const {
    return Has(row, chunk) ? At(row, chunk) : Filled(outside);
  }
};

__device__ float Exp(float x) { return __expf(x); }
__device__ float Log(float x) { return __logf(x); }
__device__ double Exp(double x) { return exp(x); }
__device__ double Log(double x) { return log(x); }

// The Z of a cell's three predecessors, each divided by exp(peak). The largest is 1, unless all are 0.
template <typename T>
struct Arrivals {
  T peak, diagonal, above, left, sum;

  __device__ Arrivals(T log_diagonal, T log_above, T log_left) {
    peak = fmax(fmax(log_diagonal, log_above), log_left);
    peak = peak == Closed<T>() ? T(0) : peak;
    diagonal = Exp(log_diagonal - peak), above = Exp(log_above - peak), left = Exp(log_left - peak);
    sum = diagonal + above + left;
  }
};

// totals = log Z, where Z = exp(score) · (Z_diagonal + Z_above + Z_left). The two may be one buffer.
template <typename T>
__global__ void __launch_bounds__(STRIP_ROWS) Forward(int32_t* progress, Matrix<T> scores, Matrix<T> totals) {
  __shared__ Chunk<T> handed[2][STRIP_ROWS];
  Strip strip(progress, scores.rows);
  scores = scores.InBatch(strip.matrix), totals = totals.InBatch(strip.matrix);
  const int lane = threadIdx.x, lanes = blockDim.x, top = strip.index * lanes;
  const int row = top + lane, edge = lane == 0 ? row - 1 : -1;  // the last row of the strip before
  const int steps = scores.chunks + min(lanes, scores.rows - top) - 1;
  const T closed = Closed<T>();

  strip.Await(1);
  T diagonal = row == 0 ? T(0) : closed, left = closed;
  Chunk<T> next_score = scores.Get(row, -lane, closed), next_edge = totals.Get(edge, 0, closed);
  for (int step = 0; step < steps; ++step) {
    const int chunk = step - lane;
    Chunk<T> own = next_score, above = next_edge;
    strip.Await(min(step + 2, scores.chunks));
    next_score = scores.Get(row, chunk + 1, closed), next_edge = totals.Get(edge, chunk + 1, closed);
    if (scores.Has(row, chunk)) {
      if (lane > 0) above = handed[(step + 1) % 2][lane - 1];
#pragma unroll
      for (int k = 0; k < kCells; ++k) {
        const Arrivals<T> from(diagonal, above.cell[k], left);
        left = own.cell[k] += from.peak + Log(from.sum);
        diagonal = above.cell[k];
      }
      totals.At(row, chunk) = handed[step % 2][lane] = own;
      strip.Report(chunk + 1, scores.chunks);
    }
    __syncthreads();
  }
}

// The probability that a path visits each cell: 1 in the last, from where each cell hands its own back to its
// predecessors in proportion to their Z. The first strip is the lowest, and lane 0 has its bottom row.
template <typename T>
__global__ void __launch_bounds__(STRIP_ROWS)
    Backward(int32_t* progress, Matrix<T> totals, const int32_t* lengths, Matrix<T> visits) {
  __shared__ Chunk<T> handed[2][STRIP_ROWS];
  Strip strip(progress, totals.rows);
  totals = totals.InBatch(strip.matrix), visits = visits.InBatch(strip.matrix);
  const int lane = threadIdx.x, lanes = blockDim.x, bottom = totals.rows - 1 - strip.index * lanes;
  const int end_row = lengths[2 * strip.matrix] - 1, end_column = lengths[2 * strip.matrix + 1] - 1;
  // A strip leaves what it hands upwards in the row of `visits` that is due to receive it.
  const int row = bottom - lane, edge = lane == 0 && strip.index > 0 ? row : -1;
  const int steps = totals.chunks + min(lanes, bottom + 1) - 1, first = totals.chunks - 1 + lane;
  const T closed = Closed<T>();

  strip.Await(1);
  T leftwards = 0, diagonally = 0;
  Chunk<T> own = totals.Get(row, first, closed), own_left = totals.Get(row, first - 1, closed);
  Chunk<T> above = totals.Get(row - 1, first, closed), above_left = totals.Get(row - 1, first - 1, closed);
  Chunk<T> below = visits.Get(edge, first, 0);
  for (int step = 0; step < steps; ++step) {
    const int chunk = first - step;
    const Chunk<T> own_ahead = totals.Get(row, chunk - 2, closed);
    const Chunk<T> above_ahead = totals.Get(row - 1, chunk - 2, closed);
    strip.Await(min(step + 2, totals.chunks));
    const Chunk<T> below_ahead = visits.Get(edge, chunk - 1, 0);
    if (totals.Has(row, chunk)) {
      Chunk<T> visit = lane > 0 ? handed[(step + 1) % 2][lane - 1] : below, upwards;
#pragma unroll
      for (int k = kCells - 1; k >= 0; --k) {
        const int before = (k + kCells - 1) % kCells;
        const Arrivals<T> from(k ? above.cell[before] : above_left.cell[before], above.cell[k],
                               k ? own.cell[before] : own_left.cell[before]);
        const bool ends = row == end_row && chunk * kCells + k == end_column && own.cell[k] > closed;
        visit.cell[k] += leftwards + T(ends);
        const T share = visit.cell[k] * (1 / fmax(from.sum, T(1)));  // the sum is 0 if no path arrives
        upwards.cell[k] = share * from.above + diagonally;
        leftwards = share * from.left, diagonally = share * from.diagonal;
      }
      visits.At(row, chunk) = visit;
      handed[step % 2][lane] = upwards;
      if (lane == lanes - 1 && row > 0) visits.At(row - 1, chunk) = upwards;
      strip.Report(totals.chunks - chunk, totals.chunks);
    }
    own = own_left, own_left = own_ahead, above = above_left, above_left = above_ahead, below = below_ahead;
    __syncthreads();
  }
}

template <typename T>
Matrix<T> Matrices(ffi::AnyBuffer buffer) {
  const auto shape = buffer.dimensions();
  const int rows = shape[shape.size() - 2], columns = shape[shape.size() - 1];
  return {static_cast<Chunk<T>*>(buffer.untyped_data()), rows, columns / kCells};
}

using Progress = ffi::Buffer<ffi::S32>;  // a counter for each row, which is more than enough

// One block for each strip of each matrix, whatever the leading axes.
template <typename... Arguments>
ffi::Error Launch(void (*kernel)(int32_t*, Arguments...), cudaStream_t stream, Progress progress,
                  Arguments... values) {
  const int64_t rows = progress.dimensions().back(), lanes = std::min<int64_t>(rows, STRIP_ROWS);
  const dim3 blocks(progress.element_count() / rows * ((rows + lanes - 1) / lanes)), threads(lanes);
  int32_t* counters = progress.typed_data();
  void* addresses[] = {&counters, &values...};
  const cudaError_t status = cudaLaunchKernel(kernel, blocks, threads, addresses, 0, stream);
  return status == cudaSuccess ? ffi::Error::Success() : ffi::Error::Internal(cudaGetErrorString(status));
}

// In both, the counters that come out are the zeros that went in.
ffi::Error RunForward(cudaStream_t stream, ffi::AnyBuffer scores, Progress, ffi::Result<ffi::AnyBuffer> totals,
                      ffi::Result<Progress> progress) {
  const auto run = [&](auto zero) {
    using T = decltype(zero);
    return Launch(Forward<T>, stream, *progress, Matrices<T>(scores), Matrices<T>(*totals));
  };
  return scores.element_type() == ffi::F64 ? run(0.0) : run(0.0f);
}

ffi::Error RunBackward(cudaStream_t stream, ffi::AnyBuffer totals, Progress, ffi::Buffer<ffi::S32> lengths,
                       ffi::Result<ffi::AnyBuffer> visits, ffi::Result<Progress> progress) {
  const int32_t* ends = lengths.typed_data();
  const auto run = [&](auto zero) {
    using T = decltype(zero);
    return Launch(Backward<T>, stream, *progress, Matrices<T>(totals), ends, Matrices<T>(*visits));
  };
  return totals.element_type() == ffi::F64 ? run(0.0) : run(0.0f);
}

auto Binding() {
  return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<cudaStream_t>>().Arg<ffi::AnyBuffer>().Arg<Progress>();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(tcjax_dtw_forward_cuda, RunForward,
                              Binding().Ret<ffi::AnyBuffer>().Ret<Progress>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(tcjax_dtw_backward_cuda, RunBackward,
                              Binding().Arg<ffi::Buffer<ffi::S32>>().Ret<ffi::AnyBuffer>().Ret<Progress>());
