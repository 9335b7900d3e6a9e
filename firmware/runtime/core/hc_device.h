/* SPDX-License-Identifier: Apache-2.0 */
/* A donor's device: readings go in, and only noisy reports that the budget has paid for come out.
 *
 * The caller owns all memory, and supplies the storage, the key and the clock. Calls must not overlap. */
#ifndef HC_DEVICE_H
#define HC_DEVICE_H

#include "hc_store.h"
#include "hc_study.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    HC_QUEUE_LENGTH = 12,
    HC_MAX_LEAP_DAYS = 730,   /* how far past both the clock and the study's end a date is believed */
    HC_MAX_DELAY_DAYS = 3660, /* from the study's start to a donor's day 0 */
    HC_MAX_WAIT_DAYS = 90     /* how long a clock that is ahead waits for the calendar before it is set back */
};

/* What must outlive an image. The donor's computer keeps a copy, the mirror. */
typedef struct {
    uint32_t spent;   /* epsilon in millionths */
    uint32_t settled; /* a day; no period that was over when it began is answered again */
} hc_budget;

typedef struct {
    int32_t answer;
    uint16_t measure, period;
} hc_queued;

/* The start of the stored record; each measure's state follows. Every lock lays this part out alike.
 * It and each part after it are a multiple of 8 bytes, so that no compiler pads them. */
typedef struct {
    uint32_t name;
    hc_budget budget;
    uint16_t day; /* the clock */
    uint8_t enrolled, queued;
    uint32_t lock[HC_LOCK_WORDS];
    uint32_t key[HC_KEY_WORDS];
    hc_wearer wearer;
    uint16_t day_has_readings;
    uint32_t phase;                   /* as in hc_enrolment */
    hc_queued queue[HC_QUEUE_LENGTH]; /* paid for and not yet acknowledged, oldest first */
} hc_state;

/* Secure storage for the key. Each call returns false on failure, and `write` only once the key would outlive a power
 * cut. A cut may leave any key. Before the first write, `read` gives zeros. */
typedef struct {
    void *context; /* passed back to each call */
    bool (*read)(void *context, uint32_t key[HC_KEY_WORDS]);
    bool (*write)(void *context, const uint32_t key[HC_KEY_WORDS]); /* zeros when the donor leaves */
} hc_vault;

typedef struct hc_device {
    const hc_study *study;
    hc_state *state;
    hc_store store;
    hc_status status; /* HC_OK once enrolled; otherwise what every call but hc_enrol and hc_leave answers */
    uint32_t phase;   /* the key's. It names the enrolment, and is its place in the schedule unless one was given */
    uint8_t changed, unstored_charge;
    const hc_vault *vault;
    hc_status (*save_with_vault)(struct hc_device *device, bool forget); /* so that other images do not link it */
} hc_device;

typedef struct {
    uint32_t key[HC_KEY_WORDS]; /* fresh from the random generator of the donor's own computer */
    hc_budget mirror;
    hc_wearer wearer;
    uint16_t has_mirror;            /* if 0, a damaged device counts its whole budget as spent */
    int32_t fixed[HC_MOST_COLUMNS]; /* a row with the values of memoised measures */
    uint32_t phase; /* random, and the same on a donor's devices so that they take the same turns; 0 for the key's */
    uint32_t day_0; /* the day of the donor's first consent, if the study has `enrol_days` */
} hc_enrolment;

typedef struct {
    uint16_t measure, period;
    uint8_t size;
    uint8_t bytes[HC_REPORT_MAX];
} hc_report;

/* Load the stored state into `state`, which has study->state_size bytes. Call it after every reset.
 * HC_ERR_NO_KEY, HC_ERR_OTHER_STUDY and HC_ERR_DAMAGED are mended by hc_enrol. HC_ERR_ARGUMENT means that
 * `storage` has fewer than HC_STORAGE_MIN_BLOCKS blocks, or blocks that are not whole lines. */
hc_status hc_open(hc_device *device, const hc_study *study, hc_state *state, const hc_storage *storage);

/* hc_open, but the key is kept in `vault` and in RAM, and never in `storage`. A key that is already in `storage` moves.
 * If the vault has lost the key, the answer is HC_ERR_NO_KEY, and the budget stays spent. */
hc_status hc_open_with_vault(hc_device *device, const hc_study *study, hc_state *state, const hc_storage *storage,
                             const hc_vault *vault);

/* Take a key, and the higher of the stored and the mirrored spend. A device that is already enrolled under this
 * lock keeps its key, phase, fixed values and readings. One that is enrolled in another study must leave it first.
 * HC_ERR_ARGUMENT means that the study needs `day_0`, and that is 0 or over HC_MAX_DELAY_DAYS after its start. */
hc_status hc_enrol(hc_device *device, const hc_enrolment *enrolment);

/* Move the clock to the start of `day`, and queue a report for each scheduled period that is now over.
 * Call it daily, readings or not. After HC_ERR_QUEUE_FULL, acknowledge reports and call it again.
 *
 * The day before the clock's counts as the clock's, for a wearer who flew west. HC_ERR_CLOCK, which changes nothing,
 * answers an earlier day and one beyond HC_MAX_LEAP_DAYS. A day in or after the study that is more than
 * HC_MAX_WAIT_DAYS behind sets the clock back, so that ranks go on; no period is answered again. */
hc_status hc_advance(hc_device *device, uint16_t day);

/* hc_advance to the row's day, and then take its readings. They stay in RAM until hc_save.
 * A measure that is reported gets none from before the donor's day 0. */
hc_status hc_add_readings(hc_device *device, const hc_row *row);

/* Store whatever has changed. Call it as often as wear allows: daily or hourly. */
hc_status hc_save(hc_device *device);

/* The oldest report that is not acknowledged, or HC_ERR_NOTHING_DUE. Its charge is stored first, and asking again
 * gives the same bytes, so a retry cannot be averaged against the original. Send reports at times that the
 * calendar alone decides. */
hc_status hc_next_report(hc_device *device, hc_report *report);

/* Drop that report. Acknowledging any other does nothing, so a repeated acknowledgement is harmless. */
hc_status hc_acknowledge(hc_device *device, uint16_t measure, uint16_t period);

/* Erase the key, the readings and the queue from RAM and storage. The spend stays. Repeat it until it succeeds. */
hc_status hc_leave(hc_device *device);

/* What to keep in the mirror before a report is passed on. */
hc_budget hc_mirror(const hc_device *device);

/* A measure's state, whose `outcome` is the wearer's rank or alert for the last day that had readings. */
hc_progress *hc_progress_of(const hc_device *device, uint32_t measure);

#ifdef __cplusplus
}
#endif
#endif
