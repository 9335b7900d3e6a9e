/* SPDX-License-Identifier: Apache-2.0 */
/* An LSTM in plain C. Gates have 12 bits after the point, and 15 once they are activated. */
#ifndef HC_MLP_LSTM_H
#define HC_MLP_LSTM_H

#include "hc_mlp_rounding.h"

/* What the input, or the last output, adds to the gates: input, forget, cell and output. */
typedef struct {
    const uint32_t *weights; /* for each unit and value, a signed byte for each gate, from the lowest up */
    const int32_t *bias;     /* includes the zero point */
    int32_t width;
    int32_t factors[4][2]; /* a multiplier and a shift */
} hc_mlp_lstm_part;

typedef struct {
    hc_mlp_lstm_part parts[2];
    const uint16_t *sigmoid; /* 256 values, at steps of 1/24 */
    int32_t times, result_step, zero_point;
    int32_t products[3][2]; /* the factors of forget * cell, input * cell gate, and output * tanh(cell) */
    int32_t cell_shift, low, high;
} hc_mlp_lstm;

HC_MLP_INLINE int32_t hc_mlp_saturate(int32_t value)
{
    return value < INT16_MIN ? INT16_MIN : value > INT16_MAX ? INT16_MAX : value;
}

HC_MLP_APART int32_t hc_mlp_lstm_scale(int32_t value, const int32_t *factor)
{
    return hc_mlp_scale(value, factor[0], factor[1]);
}

/* The sigmoid, with 25 bits after the point, of a value in 512ths of the table's steps. */
HC_MLP_APART int32_t hc_mlp_lstm_curve(int32_t value, const uint16_t *table)
{
    const int32_t size = value < 0 ? -value : value, at = size >> 9;
    const int32_t upper = at < 255 ? table[at] * 512 + (size & 511) * (table[at + 1] - table[at]) : table[255] * 512;
    return value < 0 ? ((int32_t)1 << 25) - 1 - upper : upper;
}

/* tanh(x) is 2 * sigmoid(2x) - 1. */
HC_MLP_INLINE int32_t hc_mlp_lstm_tanh(int32_t tripled, const uint16_t *table)
{
    return ((hc_mlp_lstm_curve(2 * tripled, table) + 256) >> 9) - 32768;
}

HC_MLP_APART void hc_mlp_lstm_add(const int8_t *values, const hc_mlp_lstm_part *part, int32_t unit, int32_t *gates)
{
    const uint32_t *weights = part->weights + unit * part->width;
    const int8_t *const end = values + part->width;
    int32_t sums[4], input = 0, forget = 0, cell = 0, output = 0;
    do {
        const int32_t value = *values;
        const uint32_t four = *weights++;
        input += value * (int8_t)four, forget += value * (int8_t)(four >> 8);
        cell += value * (int8_t)(four >> 16), output += value * (int8_t)(four >> 24);
    } while (++values != end);
    sums[0] = input, sums[1] = forget, sums[2] = cell, sums[3] = output;
    for (int32_t gate = 0; gate < 4; gate++) {
        const int32_t sum = hc_mlp_plus(sums[gate], part->bias[4 * unit + gate]);
        gates[gate] = hc_mlp_saturate(gates[gate] + hc_mlp_saturate(hc_mlp_lstm_scale(sum, part->factors[gate])));
    }
}

#ifdef __GNUC__
void hc_mlp1_lstm(const int8_t *in, int8_t *out, const hc_mlp_lstm *layer, void *state, int32_t *scratch);
#endif

/* `state` has a word for each unit's cell and then a byte for its output, each for a multiple of 4 units. */
HC_MLP_INCLUDED void hc_mlp1_lstm(const int8_t *in, int8_t *out, const hc_mlp_lstm *layer, void *state,
                                  int32_t *scratch)
{
    const int32_t units = layer->parts[1].width, shift = layer->cell_shift;
    int32_t *cells = state;
    int8_t *hidden = (int8_t *)(cells + (units + 3) / 4 * 4), *next = (int8_t *)scratch;
    for (int32_t time = 0; time < layer->times; time++, in += layer->parts[0].width, out += layer->result_step) {
        for (int32_t unit = 0; unit < units; unit++) {
            int32_t gates[4];
            gates[0] = gates[1] = gates[2] = gates[3] = 0;
            hc_mlp_lstm_add(in, &layer->parts[0], unit, gates);
            hc_mlp_lstm_add(hidden, &layer->parts[1], unit, gates);
            for (int32_t gate = 0; gate < 4; gate++) {
                gates[gate] = gate == 2 ? hc_mlp_lstm_tanh(3 * gates[gate], layer->sigmoid)
                                        : (hc_mlp_lstm_curve(3 * gates[gate], layer->sigmoid) + 512) >> 10;
            }
            int32_t cell = hc_mlp_saturate(hc_mlp_lstm_scale(gates[1] * cells[unit], layer->products[0])) +
                           hc_mlp_saturate(hc_mlp_lstm_scale(gates[0] * gates[2], layer->products[1]));
            cells[unit] = cell = cell < layer->low ? layer->low : cell > layer->high ? layer->high : cell;
            cell = shift < 0 ? (3 * cell + (1 << (-shift - 1))) >> -shift : 3 * cell * (1 << shift);
            const int32_t product = gates[3] * hc_mlp_lstm_tanh(cell, layer->sigmoid);
            next[unit] = hc_mlp_clamp(hc_mlp_lstm_scale(product, layer->products[2]), layer->zero_point, -128, 127);
        }
        for (int32_t unit = 0; unit < units; unit++) out[unit] = hidden[unit] = next[unit];
    }
}

#endif
