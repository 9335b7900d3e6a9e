#include "fleet.h"

#include <string.h>

#include "quick_crc.h"
#include "ram_storage.h"

typedef struct {
    hc_device device;
    const fleet_outbox *outboxes;
    size_t donor, count;
} simulated;

static hc_status send_reports(simulated *one)
{
    hc_report report;
    hc_status status;
    while ((status = hc_next_report(&one->device, &report)) == HC_OK) {
        const fleet_outbox *outbox = &one->outboxes[report.measure];
        size_t place = report.period * one->count + one->donor;
        outbox->sent[place] = 1;
        memcpy(outbox->bytes + place * report.size, report.bytes, report.size);
        status = hc_acknowledge(&one->device, report.measure, report.period);
        if (status) return status;
    }
    return status == HC_ERR_NOTHING_DUE ? HC_OK : status;
}

/* Reports wait in the queue until it is full. When they are taken changes none of them. */
static hc_status advance(simulated *one, uint16_t day)
{
    hc_status status;
    while ((status = hc_advance(&one->device, day)) == HC_ERR_QUEUE_FULL)
        if ((status = send_reports(one))) break;
    return status;
}

static hc_status enrol(simulated *one, const fleet_donors *donors)
{
    size_t columns = one->device.study->column_count;
    hc_enrolment enrolment = {.day_0 = (uint32_t)donors->days_0[one->donor]};
    if (donors->first_rows[one->donor] < donors->end_rows[one->donor])
        enrolment.wearer = donors->wearers[donors->first_rows[one->donor]];
    memcpy(enrolment.key, donors->keys + one->donor * HC_KEY_WORDS, sizeof enrolment.key);
    for (size_t column = 0; column < columns; column++) {
        int32_t reading = HC_MISSING; /* a fixed value is the first that the person has */
        for (int64_t row = donors->first_rows[one->donor]; row < donors->end_rows[one->donor]; row++)
            if ((reading = donors->values[(size_t)row * columns + column]) != HC_MISSING) break;
        enrolment.fixed[column] = reading;
    }
    return hc_enrol(&one->device, &enrolment);
}

/* After a birthday, say. The day before ends first, so that it is ranked at the old age. */
static hc_status keep_wearer_current(simulated *one, hc_wearer wearer, uint16_t day)
{
    if (!memcmp(&wearer, &one->device.state->wearer, sizeof wearer)) return HC_OK;
    hc_status status = advance(one, day);
    return status ? status : hc_enrol(&one->device, &(hc_enrolment){.wearer = wearer});
}

static hc_status take_part(simulated *one, const fleet_donors *donors)
{
    const hc_study *study = one->device.study;
    size_t columns = study->column_count;
    hc_status status = enrol(one, donors);
    for (int64_t at = donors->first_rows[one->donor]; !status && at < donors->end_rows[one->donor]; at++) {
        const hc_row row = {donors->values + (size_t)at * columns, (uint16_t)donors->days[at], donors->minutes[at]};
        if ((status = keep_wearer_current(one, donors->wearers[at], row.day))) break;
        while ((status = hc_add_readings(&one->device, &row)) == HC_ERR_QUEUE_FULL)
            if ((status = send_reports(one))) break;
    }
    if (!status) status = advance(one, (uint16_t)(donors->days_0[one->donor] + study->end - study->start));
    return status ? status : send_reports(one);
}

static hc_status run(const hc_study *study, const fleet_donors *donors, size_t first, size_t end, size_t count,
                     const fleet_outbox *outboxes)
{
    uint32_t block_size = study->state_size + (uint32_t)HC_STORE_OVERHEAD;
    uint64_t state[study->state_size / 8];
    uint8_t memory[HC_STORAGE_MIN_BLOCKS * block_size];
    ram_storage ram;
    ram_storage_start(&ram, memory, block_size);

    simulated one = {.outboxes = outboxes, .count = count};
    for (one.donor = first; one.donor < end; one.donor++) {
        memset(memory, 0xFF, sizeof memory);
        hc_status status = hc_open(&one.device, study, (hc_state *)state, &ram.storage);
        if (status == HC_ERR_NO_KEY) status = take_part(&one, donors);
        if (status) return status;
    }
    return HC_OK;
}

hc_status fleet_run(const hc_study *study, const fleet_donors *donors, size_t first, size_t end, size_t count,
                    const fleet_outbox *outboxes)
{
    crc_tables tables;
    quick_crc_start(&tables);
    hc_status status = run(study, donors, first, end, count, outboxes);
    quick_crc_stop();
    return status;
}
