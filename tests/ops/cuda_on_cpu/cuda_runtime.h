// As much of CUDA as sweeps.cu uses, on a CPU: a thread for each thread, and a few blocks at a time.
#pragma once

#include <math.h>
#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "xla/ffi/api/ffi.h"

#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static
#define __expf expf
#define __logf logf
#define __syncthreads() pthread_barrier_wait(&barriers[resident])
#define __threadfence() __sync_synchronize()
#define __nanosleep(time) std::this_thread::yield()
#define atomicAdd __sync_fetch_and_add
// Each resident block has its own shared variables: the index is a size where they are declared.
#define handed handed[Resident()]
#define taken taken[Resident()]

using std::min;
using cudaStream_t = struct NoStream*;
enum cudaError_t { cudaSuccess };

struct dim3 {
  unsigned x;
  dim3(unsigned x = 0) : x(x) {}
};

static thread_local dim3 threadIdx, blockIdx, blockDim;
constexpr unsigned kResident = 3;
static thread_local unsigned resident;
static pthread_barrier_t barriers[kResident];
static std::mutex one_kernel_at_a_time;

constexpr unsigned Resident() { return __builtin_is_constant_evaluated() ? kResident : resident; }

inline const char* cudaGetErrorString(cudaError_t) { return ""; }

template <typename... Arguments, size_t... i>
void Call(void (*kernel)(Arguments...), void** addresses, std::index_sequence<i...>) {
  kernel(*static_cast<Arguments*>(addresses[i])...);
}

template <typename... Arguments>
cudaError_t cudaLaunchKernel(void (*kernel)(Arguments...), dim3 blocks, dim3 size, void** addresses, int,
                             cudaStream_t) {
  const std::lock_guard lock(one_kernel_at_a_time);
  for (auto& barrier : barriers) pthread_barrier_init(&barrier, nullptr, size.x);
  std::vector<std::thread> threads;
  for (unsigned thread = 0; thread < kResident * size.x; ++thread) {
    threads.emplace_back([=] {
      threadIdx = thread % size.x, blockDim = size, resident = thread / size.x;
      for (blockIdx = resident; blockIdx.x < blocks.x; blockIdx.x += kResident) {
        Call(kernel, addresses, std::index_sequence_for<Arguments...>());
      }
    });
  }
  for (auto& thread : threads) thread.join();
  for (auto& barrier : barriers) pthread_barrier_destroy(&barrier);
  return cudaSuccess;
}

template <>
struct xla::ffi::CtxDecoding<xla::ffi::PlatformStream<cudaStream_t>> {
  using Type = cudaStream_t;
  template <typename... Ignored>
  static std::optional<Type> Decode(Ignored&&...) {
    return nullptr;
  }
};
