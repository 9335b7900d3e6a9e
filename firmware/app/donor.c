/* SPDX-License-Identifier: Apache-2.0 */
#include "donor.h"

#include <stddef.h>
#include <string.h>

#ifndef DONOR_HOSTED /* A computer is handed its study as data, and runs many devices. */
#include "hc_this_study.h"

static hc_device device;
static hc_this_state state;
#endif

void donor_start(const hc_storage *storage)
{
    (void)hc_open(&device, &hc_this_study, &state.common, storage); /* the status is kept in `device` */
}

static hc_status describe(hc_status status, donor_status *out, uint32_t *out_size)
{
    out->status = status;
    out->name = state.common.name;
    out->mirror = hc_mirror(&device);
    out->day = state.common.day;
    out->enrolment = device.phase;
    memcpy(out->lock, hc_this_study.lock, sizeof out->lock);
    *out_size = sizeof *out;
    return HC_OK;
}

static hc_status add_rows(const uint32_t *words, uint32_t size)
{
    const uint32_t row_size = 4u + 4u * hc_this_study.column_count;
    for (; size >= row_size; size -= row_size, words += row_size / 4) {
        const hc_row row = {(const int32_t *)words + 1, state.common.day, (uint16_t)words[0]};
        hc_status status = words[0] > UINT16_MAX ? HC_ERR_ARGUMENT : hc_add_readings(&device, &row);
        if (status) return status;
    }
    return size ? HC_ERR_ARGUMENT : HC_OK;
}

hc_status donor_command(uint8_t opcode, const uint8_t *in, uint32_t in_size, uint8_t *out, uint32_t *out_size)
{
    const uint32_t *words = (const void *)in;
    hc_status status;
    *out_size = 0;
    if (opcode == OP_RESUME) {
        donor_start(device.store.storage);
        status = device.status;
    } else if (opcode == OP_ENROL && in_size == sizeof(hc_enrolment)) {
        status = hc_enrol(&device, (const void *)in);
    } else if (opcode == OP_ADVANCE && in_size == 4 && words[0] <= UINT16_MAX) {
        status = hc_advance(&device, (uint16_t)words[0]);
        if (hc_save(&device)) status = device.status;
    } else if (opcode == OP_READINGS) {
        return add_rows(words, in_size);
    } else if (opcode == OP_OUTCOME && in_size == 4 && words[0] < hc_this_study.measure_count) {
        if (device.status) return device.status;
        const hc_progress *progress = hc_progress_of(&device, words[0]);
        *out_size = (uint32_t)sizeof(hc_outcome) + hc_this_study.measures[words[0]].shown_size;
        memcpy(out, &progress->outcome, *out_size);
        return HC_OK;
    } else if (opcode == OP_NEXT_REPORT) {
        status = hc_next_report(&device, (void *)out);
        if (!status) *out_size = (uint32_t)offsetof(hc_report, bytes) + ((hc_report *)(void *)out)->size;
        return status;
    } else if (opcode == OP_ACKNOWLEDGE && in_size == 8 && (words[0] | words[1]) <= UINT16_MAX) {
        return hc_acknowledge(&device, (uint16_t)words[0], (uint16_t)words[1]);
    } else {
        return opcode == OP_LEAVE ? hc_leave(&device) : HC_ERR_ARGUMENT;
    }
    return describe(status, (void *)out, out_size);
}
