// Tells a stored value from padding, which is -0.0 or the code 0. No stored value is either.
#pragma once

__device__ __forceinline__ bool is_entry(double slot) { return __double_as_longlong(slot) != 1ull << 63; }
__device__ __forceinline__ bool is_entry(float slot) { return __float_as_uint(slot) != 1u << 31; }
__device__ __forceinline__ bool is_entry(unsigned char slot) { return slot; }
