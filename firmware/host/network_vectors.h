/* The layers of network.h on processors with AVX2 or AVX-512 VNNI. */
#ifndef NETWORK_VECTORS_H
#define NETWORK_VECTORS_H

#include <immintrin.h>
#include <string.h>

#include "network.h"

#define HC_INLINE static inline __attribute__((always_inline))
#define HC_UNROLL _Pragma("GCC unroll 16")

#if defined(__AVX512VNNI__) && defined(__AVX512BW__)
#define HC_LANES 16
#define HC_SIMD(operation) _mm512_##operation
typedef __m512i hc_lanes;

/* Add four unsigned values times four signed weights to each sum. */
HC_INLINE hc_lanes hc_dot(hc_lanes sums, hc_lanes values, hc_lanes weights)
{
    /* With the intrinsic, GCC 12 copies every sum twice in each pass of a loop. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(values), "vm"(weights));
    return sums;
}

HC_INLINE hc_lanes hc_upper_halves(hc_lanes even, hc_lanes odd)
{
    return _mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB);
}

HC_INLINE __m128i hc_low_bytes(hc_lanes values)
{
    return _mm512_cvtepi32_epi8(values);
}
#else
#define HC_LANES 8
#define HC_SIMD(operation) _mm256_##operation
typedef __m256i hc_lanes;

/* The top bit of each value is multiplied separately, so that no pair of products saturates. */
HC_INLINE hc_lanes hc_dot(hc_lanes sums, hc_lanes values, hc_lanes weights)
{
    const hc_lanes top = _mm256_set1_epi8(INT8_MIN), ones = _mm256_set1_epi16(1);
    hc_lanes upper = _mm256_madd_epi16(_mm256_maddubs_epi16(values & top, weights), ones);
    hc_lanes lower = _mm256_madd_epi16(_mm256_maddubs_epi16(values & ~top, weights), ones);
    return _mm256_add_epi32(sums, _mm256_add_epi32(upper, lower));
}

HC_INLINE hc_lanes hc_upper_halves(hc_lanes even, hc_lanes odd)
{
    return _mm256_blend_epi32(odd, _mm256_srli_epi64(even, 32), 0x55);
}

HC_INLINE __m128i hc_low_bytes(hc_lanes values)
{
    hc_lanes bytes = _mm256_shuffle_epi8(values, _mm256_set1_epi32(0x0c080400));
    return _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1));
}
#endif

HC_INLINE hc_lanes hc_load(const void *values)
{
    hc_lanes lanes;
    memcpy(&lanes, values, sizeof lanes);
    return lanes;
}

/* Four values, plus 128. Where that runs past a row, the weights are zero. */
HC_INLINE int32_t hc_four_values(const int8_t *in)
{
    uint32_t word;
    memcpy(&word, in, sizeof word);
    return (int32_t)(word ^ 0x80808080u);
}

/* TensorFlow Lite's rescaling. Without `symmetric`, negative results may be one too high. */
HC_INLINE hc_lanes hc_rescale(hc_lanes sums, hc_lanes multipliers, hc_lanes shifts, int symmetric)
{
    const hc_lanes one = HC_SIMD(set1_epi32)(1), half = HC_SIMD(slli_epi64)(HC_SIMD(srli_epi64)(one, 32), 31);
    hc_lanes twice = HC_SIMD(add_epi32)(sums, sums);
    hc_lanes even = HC_SIMD(mul_epi32)(twice, multipliers);
    hc_lanes odd = HC_SIMD(mul_epi32)(HC_SIMD(srli_epi64)(twice, 32), HC_SIMD(srli_epi64)(multipliers, 32));
    hc_lanes values = hc_upper_halves(HC_SIMD(add_epi64)(even, half), HC_SIMD(add_epi64)(odd, half));

    hc_lanes rounding = HC_SIMD(srli_epi32)(HC_SIMD(sllv_epi32)(one, shifts), 1);
    if (symmetric) rounding = HC_SIMD(add_epi32)(rounding, HC_SIMD(srai_epi32)(sums, 31));
    return HC_SIMD(srav_epi32)(HC_SIMD(add_epi32)(values, rounding), shifts);
}

/* For one row, each lane takes an output. This writes `vectors` whole vectors of them, from `first` on. */
HC_INLINE void hc_row_outputs(const int8_t *in, int8_t *out, const network_layer layer, int first, int vectors)
{
    const int padded = (layer.plain.outputs + 15) & ~15;
    const uint32_t *weights = layer.words + first;
    hc_lanes sums[4];
    HC_UNROLL for (int i = 0; i < vectors; i++) sums[i] = hc_load(layer.factors + first + i * HC_LANES);
    for (int input = 0; input < layer.plain.inputs; input += 4, weights += padded) {
        const hc_lanes values = HC_SIMD(set1_epi32)(hc_four_values(in + input));
        HC_UNROLL for (int i = 0; i < vectors; i++) sums[i] = hc_dot(sums[i], values, hc_load(weights + i * HC_LANES));
    }
    HC_UNROLL for (int i = 0; i < vectors; i++)
    {
        const int32_t *own = layer.factors + first + i * HC_LANES;
        hc_lanes values = hc_rescale(sums[i], hc_load(own + padded), hc_load(own + 2 * padded), 1);
        values = HC_SIMD(add_epi32)(values, HC_SIMD(set1_epi32)(layer.plain.zero_point));
        values = HC_SIMD(max_epi32)(values, HC_SIMD(set1_epi32)(layer.plain.low));
        const __m128i bytes = hc_low_bytes(HC_SIMD(min_epi32)(values, HC_SIMD(set1_epi32)(layer.plain.high)));
        memcpy(out + first + i * HC_LANES, &bytes, HC_LANES);
    }
}

HC_INLINE void hc_row_layer(const int8_t *in, int8_t *out, const network_layer layer)
{
    int first = 0;
    for (; layer.plain.outputs - first > 3 * HC_LANES; first += 4 * HC_LANES) hc_row_outputs(in, out, layer, first, 4);
    for (; first < layer.plain.outputs; first += HC_LANES) hc_row_outputs(in, out, layer, first, 1);
}

/* For many rows, each lane takes a row. A tile holds a word for each four values and each row. */
enum { HC_TILE_VECTORS = HC_LANES / 4, HC_TILE_ROWS = HC_TILE_VECTORS * HC_LANES };
typedef union {
    hc_lanes vectors[HC_TILE_VECTORS];
    int32_t rows[HC_TILE_ROWS];
} hc_tile;

#define HC_BY_ROW 0x0c080400, 0x0d090501, 0x0e0a0602, 0x0f0b0703 /* transposes 4 by 4 bytes */
static const uint32_t hc_by_row[] __attribute__((aligned(64))) = {HC_BY_ROW, HC_BY_ROW, HC_BY_ROW, HC_BY_ROW};

/* Four vectors of values, clamped, as a word for each row. */
HC_INLINE hc_lanes hc_pack_rows(const hc_lanes values[4], const network_layer layer)
{
    const hc_lanes zero_point = HC_SIMD(set1_epi16)((int16_t)(layer.plain.zero_point + 128));
    hc_lanes lower = HC_SIMD(adds_epi16)(HC_SIMD(packs_epi32)(values[0], values[1]), zero_point);
    hc_lanes upper = HC_SIMD(adds_epi16)(HC_SIMD(packs_epi32)(values[2], values[3]), zero_point);
    hc_lanes bytes = HC_SIMD(packus_epi16)(lower, upper);
    bytes = HC_SIMD(max_epu8)(bytes, HC_SIMD(set1_epi8)((char)(layer.plain.low + 128)));
    bytes = HC_SIMD(min_epu8)(bytes, HC_SIMD(set1_epi8)((char)(layer.plain.high + 128)));
    return HC_SIMD(shuffle_epi8)(bytes, hc_load(hc_by_row));
}

HC_INLINE void hc_tile_outputs(const hc_tile *in, hc_tile *out, const network_layer layer, int symmetric)
{
    const int padded = (layer.plain.outputs + 15) & ~15;
    for (int first = 0; first < layer.plain.outputs; first += 4, out++) {
        const int32_t *neurons = layer.factors + first;
        hc_lanes sums[HC_TILE_VECTORS][4];
        HC_UNROLL for (int i = 0; i < 4 * HC_TILE_VECTORS; i++)
        {
            sums[i / 4][i % 4] = HC_SIMD(set1_epi32)(neurons[i % 4]);
        }
        const uint32_t *weights = layer.words + first;
        const hc_tile *values = in;
        do {
            HC_UNROLL for (int i = 0; i < 4 * HC_TILE_VECTORS; i++)
            {
                hc_lanes four_weights = HC_SIMD(set1_epi32)((int32_t)weights[i % 4]);
                sums[i / 4][i % 4] = hc_dot(sums[i / 4][i % 4], values->vectors[i / 4], four_weights);
            }
            weights += padded;
        } while (++values < in + (layer.plain.inputs + 3) / 4);
        HC_UNROLL for (int i = 0; i < 4 * HC_TILE_VECTORS; i++)
        {
            hc_lanes multiplier = HC_SIMD(set1_epi32)(neurons[padded + i % 4]);
            hc_lanes shift = HC_SIMD(set1_epi32)(neurons[2 * padded + i % 4]);
            sums[i / 4][i % 4] = hc_rescale(sums[i / 4][i % 4], multiplier, shift, symmetric);
        }
        HC_UNROLL for (int i = 0; i < HC_TILE_VECTORS; i++) out->vectors[i] = hc_pack_rows(sums[i], layer);
    }
}

static __attribute__((noinline)) void hc_tile_layer(const hc_tile *in, hc_tile *out, const network_layer *layer)
{
    if (layer->plain.low < layer->plain.zero_point) {
        hc_tile_outputs(in, out, *layer, 1);
    } else {
        hc_tile_outputs(in, out, *layer, 0);
    }
}

/* HC_TILE_ROWS rows through every layer. */
static void hc_tile_rows(const network *net, const int8_t *in, int8_t *out)
{
    const int groups = (net->widest + 3) / 4, count = net->count;
    const int inputs = net->layers[0].plain.inputs, outputs = net->layers[count - 1].plain.outputs;
    hc_tile tiles[2 * groups];
    for (int i = 0; i < inputs; i += 4)
        for (int row = 0; row < HC_TILE_ROWS; row++) tiles[i / 4].rows[row] = hc_four_values(in + row * inputs + i);
    for (int i = 0; i < count; i++)
        hc_tile_layer(tiles + i % 2 * groups, tiles + (i + 1) % 2 * groups, net->layers + i);
    /* The last word of each row goes first, as it may run into the next row. */
    for (int i = (outputs - 1) & ~3; i >= 0; i -= 4) {
        for (int row = 0; row < HC_TILE_ROWS; row++) {
            const uint32_t word = (uint32_t)tiles[count % 2 * groups + i / 4].rows[row] ^ 0x80808080u;
            memcpy(out + row * outputs + i, &word, sizeof word);
        }
    }
}

#endif
