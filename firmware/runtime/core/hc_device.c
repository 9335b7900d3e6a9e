/* SPDX-License-Identifier: Apache-2.0 */
#include "hc_device.h"

#include <stddef.h>
#include <string.h>

#include "hc_summary.h"

enum { MINUTES_A_DAY = 1440 };

static uint32_t larger(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

static int is_memoised(const hc_measure *measure)
{
    return measure->release && measure->release->mechanism.memoised;
}

hc_progress *hc_progress_of(const hc_device *device, uint32_t measure)
{
    return (hc_progress *)((uint32_t *)device->state + device->study->measures[measure].state_offset / 4);
}

hc_budget hc_mirror(const hc_device *device)
{
    hc_budget budget = device->state->budget;
    budget.settled = larger(budget.settled, device->state->day);
    return budget;
}

static void ask(hc_question *question, const hc_device *device, const hc_queued *queued, uint32_t digest)
{
    memcpy(question->key, device->state->key, sizeof question->key);
    question->digest = digest;
    question->measure = queued->measure;
    question->period = queued->period;
    question->answer = queued->answer;
}

/* The checksum is no proof against a record that other code wrote. */
static bool queue_is_sound(const hc_state *state, const hc_study *study)
{
    for (uint32_t i = 0; i < state->queued; i++) {
        if (i == HC_QUEUE_LENGTH || state->queue[i].measure >= study->measure_count) return false;
        if (!study->measures[state->queue[i].measure].release) return false;
    }
    return true;
}

/* Eight equal words are blank memory, a placeholder, or what stands in a record for a key in the vault. */
static bool is_key(const uint32_t *key)
{
    uint32_t variety = 0;
    for (int i = 1; i < HC_KEY_WORDS; i++) variety |= key[i] ^ key[0];
    return variety;
}

/* Work out what the state in RAM allows. */
static hc_status assess(hc_device *device)
{
    const hc_state *state = device->state;
    hc_question question;
    ask(&question, device, &(const hc_queued){0, 0, 0}, 0);
    device->phase = hc_key_phase(&question);

    uint32_t difference = device->store.size ^ device->study->state_size;
    for (int i = 0; i < HC_LOCK_WORDS; i++) difference |= state->lock[i] ^ device->study->lock[i];
    if (!state->enrolled || !is_key(state->key)) return device->status = HC_ERR_NO_KEY;
    if (difference) return device->status = HC_ERR_OTHER_STUDY;
    return device->status = queue_is_sound(state, device->study) ? HC_OK : HC_ERR_DAMAGED;
}

hc_status hc_open(hc_device *device, const hc_study *study, hc_state *state, const hc_storage *storage)
{
    memset(state, 0, study->state_size);
    device->study = study;
    device->state = state;
    device->save_with_vault = NULL;
    device->changed = device->unstored_charge = 0;
    device->status = hc_store_open(&device->store, storage, state, study->state_size);
    return device->status ? device->status : assess(device);
}

/* After a failure RAM and storage may differ, so nothing more happens until hc_open. */
static hc_status store(hc_device *device, bool forget)
{
    device->changed = device->unstored_charge = 0;
    device->status = device->save_with_vault
                         ? device->save_with_vault(device, forget)
                         : hc_store_save(&device->store, device->state, device->study->state_size, forget);
    return device->status ? device->status : assess(device);
}

/* The record holds the key's phase in its place. A cut between the two writes can then not pair a record with another
 * key, which would give its queued answers fresh noise. The key changes only when older records are forgotten. */
static hc_status save_with_vault(hc_device *device, bool forget)
{
    uint32_t *key = device->state->key;
    if (forget && !device->vault->write(device->vault->context, key)) return HC_ERR_STORAGE;

    hc_question question;
    ask(&question, device, &(const hc_queued){0, 0, 0}, 0);
    uint32_t phase = hc_key_phase(&question);
    for (int i = 0; i < HC_KEY_WORDS; i++) key[i] = phase;
    hc_status status = hc_store_save(&device->store, device->state, device->study->state_size, forget);
    memcpy(key, question.key, sizeof question.key);
    return status;
}

hc_status hc_open_with_vault(hc_device *device, const hc_study *study, hc_state *state, const hc_storage *storage,
                             const hc_vault *vault)
{
    hc_status status = hc_open(device, study, state, storage);
    device->vault = vault;
    device->save_with_vault = save_with_vault;
    if (status == HC_OK) return store(device, true);
    if (status != HC_ERR_NO_KEY || !state->enrolled) return status;

    uint32_t phase = state->key[0];
    if (!vault->read(vault->context, state->key)) return device->status = HC_ERR_STORAGE;
    status = assess(device);
    if (device->phase == phase) return status;
    memset(state->key, 0, sizeof state->key);
    return assess(device);
}

hc_status hc_save(hc_device *device)
{
    return device->status || !device->changed ? device->status : store(device, false);
}

static void keep_only_the_budget(hc_device *device)
{
    const size_t kept = offsetof(hc_state, day);
    device->state->budget = hc_mirror(device);
    memset((uint8_t *)device->state + kept, 0, device->study->state_size - kept);
}

static hc_status start_afresh(hc_device *device, const hc_enrolment *enrolment)
{
    const hc_study *study = device->study;
    hc_state *state = device->state;
    if (!is_key(enrolment->key)) return HC_ERR_NO_KEY;
    if (state->enrolled && state->name != study->name) return HC_ERR_OTHER_STUDY;
    const uint32_t delay = study->has_own_days ? larger(enrolment->day_0, study->start) - study->start : 0;
    if (delay > HC_MAX_DELAY_DAYS || (study->has_own_days && !enrolment->day_0)) return HC_ERR_ARGUMENT;

    keep_only_the_budget(device);
    if (state->name != study->name) state->budget.spent = state->budget.settled = 0;
    if (device->status == HC_ERR_DAMAGED && !enrolment->has_mirror) state->budget.spent = study->epsilon_total;
    state->name = study->name;
    state->enrolled = 1;
    state->phase = enrolment->phase;
    memcpy(state->lock, study->lock, sizeof state->lock);
    memcpy(state->key, enrolment->key, sizeof state->key);

    const hc_row fixed = {enrolment->fixed, 0, 0};
    for (uint32_t i = 0; i < study->measure_count; i++) {
        const hc_measure *measure = &study->measures[i];
        hc_progress *progress = hc_progress_of(device, i);
        progress->delay_and_charged = (uint16_t)(delay << 1);
        if (!is_memoised(measure)) continue;
        measure->add_row(measure, progress, &fixed);
        if (measure->end_day) measure->end_day(measure, progress, 0, enrolment->wearer);
    }
    return HC_OK;
}

hc_status hc_enrol(hc_device *device, const hc_enrolment *enrolment)
{
    if (device->status == HC_ERR_STORAGE) return device->status;
    bool afresh = device->status != HC_OK;
    if (afresh) {
        hc_status status = start_afresh(device, enrolment);
        if (status) return status;
    }
    hc_state *state = device->state;
    state->budget.spent = larger(state->budget.spent, enrolment->mirror.spent);
    /* Up to its own clock the device knows better, and may still owe reports there that the queue had no room for. */
    if (enrolment->mirror.settled > state->day)
        state->budget.settled = larger(state->budget.settled, enrolment->mirror.settled);
    state->wearer = enrolment->wearer;
    return store(device, afresh);
}

hc_status hc_leave(hc_device *device)
{
    if (device->status == HC_ERR_STORAGE) return device->status;
    keep_only_the_budget(device);
    if (device->status == HC_ERR_DAMAGED) { /* the new record must not pass for an unspent budget */
        device->state->name = device->study->name;
        device->state->budget.spent = device->study->epsilon_total;
    }
    hc_status status = store(device, true);
    return status == HC_ERR_NO_KEY ? HC_OK : status;
}

static int32_t answer_of(const hc_measure *measure, hc_progress *progress, hc_wearer wearer)
{
    const hc_release *release = measure->release;
    if (release->vector) return release->vector->keep(measure, progress, wearer);
    bool enough = progress->period.count >= release->min_days;
    int32_t answer = hc_answer(&release->scale, enough ? hc_mean_value(&progress->period) : HC_MISSING);
    return release->bands ? release->bands->place(release->bands, progress, wearer, answer) : answer;
}

/* Queue a period's answer if it is this donor's turn and the budget can pay. Neither depends on the readings.
 * The turns step evenly through the periods of all measures, from the donor's phase. */
static hc_status end_period(hc_device *device, uint32_t measure, uint32_t period)
{
    const hc_release *release = device->study->measures[measure].release;
    hc_progress *progress = hc_progress_of(device, measure);
    hc_state *state = device->state;
    uint32_t phase = state->phase ? state->phase : device->phase;
    uint32_t turn = (phase + (release->first_slot + period - release->first_period) * release->rate) & INT32_MAX;
    uint32_t charge = progress->delay_and_charged & 1 ? 0 : release->charge, total = device->study->epsilon_total;
    if (period < release->first_period || turn >= release->rate) return HC_OK;
    if (charge > total || state->budget.spent > total - charge) return HC_OK;
    if (state->queued == HC_QUEUE_LENGTH) return HC_ERR_QUEUE_FULL;

    state->budget.spent += charge;
    progress->delay_and_charged |= release->mechanism.memoised;
    hc_queued *queued = &state->queue[state->queued++];
    queued->answer = answer_of(&device->study->measures[measure], progress, state->wearer);
    queued->measure = (uint16_t)measure;
    queued->period = (uint16_t)period;
    device->changed = device->unstored_charge = 1;
    return HC_OK;
}

/* In order of time, and then of measure. If the budget runs out, that order decides which periods are reported, so it
 * must be the same whether the clock came day by day, with readings, or in one jump. */
static hc_status end_periods(hc_device *device)
{
    const hc_study *study = device->study;
    for (;;) {
        uint32_t measure = 0, earliest = UINT32_MAX;
        for (uint32_t i = 0; i < study->measure_count; i++) {
            const hc_release *release = study->measures[i].release;
            const hc_progress *progress = hc_progress_of(device, i);
            if (!release || progress->boundaries > release->periods) continue;
            uint32_t boundary = release->start + (uint32_t)progress->boundaries * release->every_days;
            boundary = (boundary < release->end ? boundary : release->end) + HC_DELAY(progress);
            if (boundary < earliest) {
                earliest = boundary;
                measure = i;
            }
        }
        if (earliest > device->state->day) return HC_OK;

        hc_progress *progress = hc_progress_of(device, measure);
        if (progress->boundaries && earliest > device->state->budget.settled) {
            hc_status status = end_period(device, measure, progress->boundaries - 1u);
            if (status) return status;
        }
        if (!is_memoised(&study->measures[measure])) hc_mean_set(&progress->period, HC_MISSING);
        progress->boundaries++;
    }
}

static void end_day(hc_device *device)
{
    const hc_study *study = device->study;
    const hc_state *state = device->state;
    for (uint32_t i = 0; i < study->measure_count; i++) {
        const hc_measure *measure = &study->measures[i];
        hc_progress *progress = hc_progress_of(device, i);
        const hc_mean before = progress->period;
        if (measure->end_day) measure->end_day(measure, progress, state->day, state->wearer);
        if (measure->release && hc_is_past(measure->release, progress, state->day)) progress->period = before;
    }
}

hc_status hc_advance(hc_device *device, uint16_t day)
{
    const hc_study *study = device->study;
    hc_state *state = device->state;
    if (device->status) return device->status;
    if (day > larger(state->day, study->end + HC_DELAY(hc_progress_of(device, 0))) + HC_MAX_LEAP_DAYS)
        return HC_ERR_CLOCK;
    if (day + 1 < state->day) {
        if (day + HC_MAX_WAIT_DAYS >= state->day || day < study->start) return HC_ERR_CLOCK;
        state->budget = hc_mirror(device);
    }
    if (day != state->day && day + 1 != state->day) {
        if (state->day_has_readings) end_day(device);
        state->day = day;
        state->day_has_readings = 0;
        device->changed = 1;
    }
    return end_periods(device);
}

hc_status hc_add_readings(hc_device *device, const hc_row *row)
{
    hc_status status = row->minute < MINUTES_A_DAY ? hc_advance(device, row->day) : HC_ERR_ARGUMENT;
    if (status) return status;
    const hc_study *study = device->study;
    const uint16_t day = device->state->day;
    const hc_row on_the_clock = {row->values, day, row->day == day ? row->minute : 0};
    for (uint32_t i = 0; i < study->measure_count; i++) {
        const hc_measure *measure = &study->measures[i];
        hc_progress *progress = hc_progress_of(device, i);
        if (is_memoised(measure) || (measure->release && day < study->start + HC_DELAY(progress))) continue;
        measure->add_row(measure, progress, &on_the_clock);
    }
    device->state->day_has_readings = device->changed = 1;
    return HC_OK;
}

hc_status hc_next_report(hc_device *device, hc_report *report)
{
    /* Store before releasing: a power cut may lose a report, but never lets out one that was not counted. */
    hc_status status = device->unstored_charge ? hc_save(device) : device->status;
    if (status) return status;
    if (!device->state->queued) return HC_ERR_NOTHING_DUE;

    const hc_queued *queued = device->state->queue;
    const hc_measure *measure = &device->study->measures[queued->measure];
    const hc_release *release = measure->release;
    hc_question question;
    ask(&question, device, queued, release->digest);
    if (release->vector)
        release->vector->encode(measure, hc_progress_of(device, queued->measure), &question, report->bytes);
    else
        release->encode(&release->mechanism, &question, report->bytes);
    report->measure = queued->measure;
    report->period = queued->period;
    report->size = release->report_size;
    return HC_OK;
}

hc_status hc_acknowledge(hc_device *device, uint16_t measure, uint16_t period)
{
    hc_state *state = device->state;
    if (device->status || !state->queued || state->queue->measure != measure || state->queue->period != period)
        return device->status;
    state->queued--;
    for (uint32_t i = 0; i < state->queued; i++) state->queue[i] = state->queue[i + 1];
    memset(&state->queue[state->queued], 0, sizeof *state->queue);
    device->changed = 1;
    return HC_OK;
}
