/* SPDX-License-Identifier: Apache-2.0 */
#include "hc_mlp_band.h"

#include "hc_mlp_target.h"

#ifdef HC_MLP_M0
HC_MLP_SHARED void hc_mlp2_band(const int8_t *in, int8_t *out, const hc_mlp_band *band, int32_t *scratch,
                                const uint32_t *table)
{
    hc_mlp_put *const put = band->put;
    for (const hc_mlp_span *down = band->down.spans; down != band->down.end; down++) {
        for (const hc_mlp_span *along = band->along.spans; along != band->along.end; along++) {
            int8_t *top = (int8_t *)(scratch + band->kernel_words), *line = top;
            uint32_t source = down->source + along->source, result = down->result + along->result;
            uint32_t inside = 0u - down->before; /* Above the image, this has wrapped. */
            for (uint32_t rows = down->outputs, lines = band->lines;; lines = band->stride) {
                do {
                    if (inside++ < down->inside) {
                        put(in + source, line, along);
                        source += band->source_step;
                    } else {
                        put(0, line, along);
                    }
                    line += band->band_step;
                } while (--lines);
                band->row(top, out + result, table, along->outputs, scratch);
                if (--rows == 0) break;
                top += band->stride * band->band_step, result += band->result_step;
            }
        }
    }
}
#endif
