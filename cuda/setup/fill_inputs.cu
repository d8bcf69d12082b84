// Copies a step's inputs into its fixed buffers, and pads them. Each row of the grid takes one piece.
//
// A piece has `size` bytes, and its buffer has room for `room`. Without a source it is filled with ones, as a mask.
// The rest repeats its first `row` bytes, or is zeros if it has none. A piece with `spare_nodes` holds 64-bit ids
// below `nodes` instead, and is padded with the ids of the spare nodes in turn.
#include "walks.cuh"

constexpr int most_pieces = 8;

// The launcher puts each number at the start of 16 bytes.
struct Piece { alignas(16) Word source, target, size, room, row, nodes, spare_nodes; };
struct Pieces { Piece each[most_pieces]; };

template <typename Item, typename Value>
__device__ __forceinline__ void fill(const Piece& piece, Value value_at) {
    for (Word place = Word(blockIdx.x) * blockDim.x + threadIdx.x; place < piece.room / sizeof(Item); place += Word(gridDim.x) * blockDim.x)
        ((Item*)piece.target)[place] = value_at(place, place < piece.size / sizeof(Item));
}

template <typename Item>
__device__ __forceinline__ void copy(const Piece& piece) {
    const Item* source = (const Item*)piece.source;
    const Word row = piece.row / sizeof(Item);
    fill<Item>(piece, [&](Word place, bool is_real) { return is_real ? source[place] : row ? source[place % row] : Item{}; });
}

extern "C" __global__ void fill_inputs(Pieces pieces) {
    const Piece piece = pieces.each[blockIdx.y];
    const Word low_bits = piece.source | piece.target | piece.size | piece.room | piece.row;
    if (piece.spare_nodes) {
        fill<Word>(piece, [&](Word place, bool is_real) {
            const Word id = is_real ? ((const Word*)piece.source)[place] : piece.nodes + unsigned(place) % unsigned(piece.spare_nodes);
            assert((!is_real || id < piece.nodes) && "autotune_lib: edge_index holds an id that is not one of the batch's nodes");
            return id;
        });
    } else if (!piece.source) fill<bool>(piece, [](Word, bool is_real) { return is_real; });
    else if (low_bits % sizeof(uint4) == 0) copy<uint4>(piece);
    else if (low_bits % sizeof(unsigned) == 0) copy<unsigned>(piece);
    else copy<char>(piece);
}
