#include "encode_batch.h"

void encode_batch(hc_encoder *encode, const hc_mechanism *mechanism, const hc_question *questions, size_t count,
                  uint8_t *reports, size_t report_size)
{
    for (size_t i = 0; i < count; i++) encode(mechanism, &questions[i], reports + i * report_size);
}

void bloom_batch(const hc_mechanism *mechanism, const int32_t *answers, size_t count, int64_t *bits)
{
    for (size_t i = 0; i < count; i++)
        for (uint32_t cohort = 0; cohort < mechanism->cohorts; cohort++)
            for (uint32_t hash = 0; hash < mechanism->hashes; hash++)
                *bits++ = hc_bloom_bit(answers[i], cohort, hash, mechanism->levels);
}

void block_batch(const hc_block_shape *shape, const int32_t *rows, size_t count, uint8_t *numbers)
{
    for (; count--; rows += 3 + shape->covariates)
        numbers = hc_block(shape, rows[2], rows + 3, rows[1], (uint32_t)rows[0], numbers);
}
