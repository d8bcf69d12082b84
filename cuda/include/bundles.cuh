// Bundles of `bundle_rows` neighbouring rows with the union of their columns, so that one gathered
// row serves several entries from registers. A task is a piece of that union.
//
// Slot (column c of the union, row r) is entry bases[task * bundle_rows + r] + offsets[c * bundle_rows + r],
// or is empty. A batch has at most one slot for each lane.
#pragma once

struct BundleSlots {
    static constexpr int empty = 255;
    const unsigned char* offsets;
    int slot, base;  // this lane's slot in every batch

    __device__ __forceinline__ BundleSlots(const unsigned char* offsets, const int* bases, long long task, int slot)
        : offsets(offsets), slot(slot), base(__ldg(bases + task * bundle_rows + slot % bundle_rows)) {}

    // The entry of this lane's slot in the batch that starts at column `first` of the union, or -1.
    __device__ __forceinline__ int entry(int first, int end) const {
        const int offset = slot / bundle_rows < end - first ? __ldg(offsets + (long long)first * bundle_rows + slot) : empty;
        return offset == empty ? -1 : base + offset;
    }
};
