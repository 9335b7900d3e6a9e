#include "network.h"

#include <string.h>

#include "hc_mlp_plain.h"
#ifdef __AVX2__
#include "network_vectors.h"
#endif

static void run_layer(const int8_t *in, int8_t *out, const network_layer *layer)
{
#ifdef __AVX2__
    if (layer->words) {
        hc_row_layer(in, out, *layer);
        return;
    }
#endif
    hc_mlp_plain(in, out, &layer->plain);
}

void network_infer(const network *net, const int8_t *in, int8_t *out)
{
    int8_t values[2][(net->widest + 15) & ~15];
    memcpy(values[0], in, net->layers[0].plain.inputs);
    for (int i = 0; i < net->count; i++) run_layer(values[i % 2], values[(i + 1) % 2], &net->layers[i]);
    memcpy(out, values[net->count % 2], net->layers[net->count - 1].plain.outputs);
}

void network_infer_rows(const network *net, const int8_t *in, int8_t *out, uint32_t rows)
{
    const size_t inputs = net->layers[0].plain.inputs, outputs = net->layers[net->count - 1].plain.outputs;
    size_t row = 0;
#ifdef __AVX2__
    int tiled = net->widest <= 1024; /* Tiles of that width take 128 KB of stack. */
    for (int i = 0; i < net->count; i++) tiled &= net->layers[i].words != NULL;
    for (; tiled && rows - row >= HC_TILE_ROWS; row += HC_TILE_ROWS)
        hc_tile_rows(net, in + row * inputs, out + row * outputs);
#endif
    for (; row < rows; row++) network_infer(net, in + row * inputs, out + row * outputs);
}
