// Soft-DTW's two sweeps for a CPU, on all its cores, behind XLA's FFI. `kernels.py` compiles and calls them.
//
// A worker takes a few matrices, and of those a strip of rows at a time. It copies the strip into a table of
// anti-diagonals, as `layout.py` has them, which stays in its cache. A step is then one loop that vectorises.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;

constexpr int64_t kCells = 64;  // in a step: enough vectors to hide one another's latency

template <typename T>
constexpr T kClosed = -T(INFINITY);

inline double Exp(double x) { return std::exp(x); }
inline double Log(double x) { return std::log(x); }

// For x ≤ 0. A library's would not vectorise. Adding 1.5 · 2²³ rounds a float into its lowest bits.
inline float Exp(float x) {
  const float power = (x < -87 ? -87 : x) * 1.44269504f, shifted = power + 12582912.f;
  const float r = (power - (shifted - 12582912.f)) * 0.69314718f;
  uint32_t bits;
  std::memcpy(&bits, &shifted, 4), bits = (bits + 127) << 23;
  float scale, series = 1 / 5040.f;
  std::memcpy(&scale, &bits, 4);
  for (float term : {1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 1 / 2.f, 1.f, 1.f}) series = series * r + term;
  return x < -87 ? 0 : series * scale;
}

// For 0, or 1 ≤ x ≤ 3, by the series of 2 artanh z.
inline float Log(float x) {
  const float centre = x < 1.5f ? 1 : 2, z = (x - centre) / (x + centre);
  float series = 2 / 9.f;
  for (float term : {2 / 7.f, 2 / 5.f, 2 / 3.f, 2.f}) series = series * (z * z) + term;
  return x == 0 ? kClosed<float> : series * z + (centre - 1) * 0.69314718f;
}

// The Z of a cell's three predecessors, each divided by exp(peak). The largest is 1, unless all are 0.
template <typename T>
struct Arrivals {
  T peak, diagonal, above, left, sum;

  Arrivals(T log_diagonal, T log_above, T log_left) {
    peak = std::max(std::max(log_diagonal, log_above), log_left);
    peak = peak == kClosed<T> ? T(0) : peak;
    diagonal = Exp(log_diagonal - peak), above = Exp(log_above - peak), left = Exp(log_left - peak);
    sum = diagonal + above + left;
  }
};

// `lanes` matrices of n × m from `first` on. Slot i of their table holds row top - 1 + i.
struct Strip {
  int64_t first, lanes, n, m, rows, top;

  int64_t Width() const { return (rows + 1) * lanes; }
  int64_t Size() const { return (rows + m + 1) * Width(); }
  int64_t At(int64_t lane, int64_t slot, int64_t j) const {
    return (slot + j + 1) * Width() + slot * lanes + lane;
  }

  // Calls copy(index in the table, index in the batch) for these slots' cells, a cache's worth at a time.
  template <typename Copy>
  void Each(int64_t slot_from, int64_t slot_to, Copy copy) const {
    const int64_t width = Width();
    for (int64_t left = 0; left < m; left += kCells)
      for (int64_t lane = 0; lane < lanes; ++lane)
        for (int64_t slot = std::max(slot_from, 1 - top); slot <= std::min(slot_to, n - top); ++slot) {
          const int64_t own = At(lane, slot, 0), row = ((first + lane) * n + top - 1 + slot) * m;
          for (int64_t j = left, end = std::min(left + kCells, m); j < end; ++j) copy(own + j * width, row + j);
        }
  }
};

// totals = log Z, where Z = exp(score) · (Z_diagonal + Z_above + Z_left), in the place of the scores.
template <typename T>
void Forward(Strip strip, T* totals) {
  const int64_t lanes = strip.lanes, width = strip.Width();
  std::vector<T> table;
  for (strip.top = 0; strip.top < strip.n; strip.top += strip.rows) {
    table.assign(strip.Size(), kClosed<T>);
    if (strip.top == 0) std::fill_n(table.data(), lanes, 0);
    strip.Each(0, strip.rows, [&](int64_t own, int64_t whole) { table[own] = totals[whole]; });
    for (int64_t start = 2 * width; start < strip.Size(); start += width) {
      T* cells = table.data() + start;
#pragma omp simd simdlen(16)
      for (int64_t k = lanes; k < width; ++k) {
        const Arrivals<T> from(cells[k - 2 * width - lanes], cells[k - width - lanes], cells[k - width]);
        cells[k] += from.peak + Log(from.sum);
      }
    }
    strip.Each(1, strip.rows, [&](int64_t own, int64_t whole) { totals[whole] = table[own]; });
  }
}

// The probability that a path visits each cell: 1 in the last, from where each cell hands its own back to its
// predecessors in proportion to their Z. A strip leaves what it hands upwards in the row that receives it.
template <typename T>
void Backward(Strip strip, const T* totals, const int32_t* lengths, T* visits) {
  const int64_t lanes = strip.lanes, width = strip.Width();
  std::vector<T> table, flow, upwards(width);
  for (strip.top = (strip.n - 1) / strip.rows * strip.rows; strip.top >= 0; strip.top -= strip.rows) {
    table.assign(strip.Size(), kClosed<T>), flow.assign(strip.Size(), 0);
    strip.Each(0, strip.rows, [&](int64_t own, int64_t whole) { table[own] = totals[whole]; });
    if (strip.top + strip.rows < strip.n)
      strip.Each(strip.rows, strip.rows, [&](int64_t own, int64_t whole) { flow[own] = visits[whole]; });
    for (int64_t lane = 0; lane < lanes; ++lane) {
      const int32_t* ends = lengths + 2 * (strip.first + lane);
      const int64_t slot = ends[0] - strip.top, last = strip.At(lane, slot, ends[1] - 1);
      if (1 <= slot && slot <= strip.rows) flow[last] += table[last] > kClosed<T>;
    }
    for (int64_t start = strip.Size() - width; start >= 2 * width; start -= width) {
      T *cells = table.data() + start, *mass = flow.data() + start, *up = upwards.data();
#pragma omp simd simdlen(16)
      for (int64_t k = lanes; k < width; ++k) {
        const Arrivals<T> from(cells[k - 2 * width - lanes], cells[k - width - lanes], cells[k - width]);
        const T share = mass[k] / (from.sum < 1 ? 1 : from.sum);  // the sum is 0 if no path arrives
        mass[k - 2 * width - lanes] += share * from.diagonal, mass[k - width] += share * from.left;
        up[k] = share * from.above;
      }
      for (int64_t k = lanes; k < width; ++k) mass[k - width - lanes] += up[k];
    }
    strip.Each(0, strip.rows, [&](int64_t own, int64_t whole) { visits[whole] = flow[own]; });
  }
}

// Shares the matrices out among XLA's threads, whatever the leading axes. `sweep` gets a zero of their type.
template <typename Sweep>
ffi::Future Share(ffi::ThreadPool pool, ffi::AnyBuffer batch, Sweep sweep) {
  const auto shape = batch.dimensions();
  const int64_t n = shape[shape.size() - 2], m = shape.back(), count = batch.element_count() / (n * m);
  const int64_t workers = std::clamp<int64_t>(pool.num_threads(), 1, count);
  ffi::CountDownPromise done(workers);
  ffi::Future future(done);
  for (int64_t worker = 0; worker < workers; ++worker) {
    pool.Schedule([=]() mutable {
      for (int64_t first = count * worker / workers, end = count * (worker + 1) / workers; first < end;) {
        const int64_t lanes = std::min<int64_t>(8, end - first);
        const Strip strip{first, lanes, n, m, std::min(n, kCells / lanes)};
        batch.element_type() == ffi::F64 ? sweep(strip, 0.0) : sweep(strip, 0.0f);
        first += lanes;
      }
      done.CountDown();
    });
  }
  return future;
}

ffi::Future RunForward(ffi::ThreadPool pool, ffi::AnyBuffer, ffi::Result<ffi::AnyBuffer> totals) {
  return Share(pool, *totals, [data = totals->untyped_data()](Strip strip, auto zero) {
    Forward(strip, static_cast<decltype(zero)*>(data));
  });
}

ffi::Future RunBackward(ffi::ThreadPool pool, ffi::AnyBuffer totals, ffi::Buffer<ffi::S32> lengths,
                        ffi::Result<ffi::AnyBuffer> visits) {
  const int32_t* ends = lengths.typed_data();
  void *in = totals.untyped_data(), *out = visits->untyped_data();
  return Share(pool, totals, [=](Strip strip, auto zero) {
    Backward(strip, static_cast<decltype(zero)*>(in), ends, static_cast<decltype(zero)*>(out));
  });
}

auto Binding() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<ffi::AnyBuffer>(); }

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(tcjax_dtw_forward_cpp, RunForward, Binding().Ret<ffi::AnyBuffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(tcjax_dtw_backward_cpp, RunBackward,
                              Binding().Arg<ffi::Buffer<ffi::S32>>().Ret<ffi::AnyBuffer>());
