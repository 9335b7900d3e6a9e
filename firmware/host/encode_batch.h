/* Loops over the device's encoders, so that Python crosses into C once for many reports. */
#include <stddef.h>

#include "hc_block.h"
#include "hc_summary.h"

void encode_batch(hc_encoder *encode, const hc_mechanism *mechanism, const hc_question *questions, size_t count,
                  uint8_t *reports, size_t report_size);
void bloom_batch(const hc_mechanism *mechanism, const int32_t *answers, size_t count, int64_t *bits);

/* A row is a random word, the band, the outcome and the covariates. */
void block_batch(const hc_block_shape *shape, const int32_t *rows, size_t count, uint8_t *numbers);
