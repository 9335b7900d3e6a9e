/* A wearable's firmware, played by a desktop program. Each run is a boot, and lasts one day.
 *
 *     wearable FLASH_FILE DAY PULSE
 *
 * The file stands for flash, DAY (since 1970) for the clock, /dev/urandom for the donor's phone, and standard output
 * for the radio. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hc_this_study.h"

enum { BLOCK_SIZE = 1024 };

static bool flash_read(void *file, uint32_t offset, void *bytes, uint32_t size)
{
    memset(bytes, 0xFF, size); /* past the file's end, flash is blank */
    return fseek(file, (long)offset, SEEK_SET) == 0 && (fread(bytes, 1, size, file) == size || feof(file));
}

static bool flash_write(void *file, uint32_t offset, const void *bytes, uint32_t size)
{
    return fseek(file, (long)offset, SEEK_SET) == 0 && fwrite(bytes, 1, size, file) == size && fflush(file) == 0;
}

static bool flash_erase(void *file, uint32_t block)
{
    uint8_t blank[BLOCK_SIZE];
    memset(blank, 0xFF, sizeof blank);
    return flash_write(file, block * BLOCK_SIZE, blank, sizeof blank);
}

/* A real phone also keeps hc_mirror(), and gives it back here, so that the budget outlives a new image. */
static hc_status enrol(hc_device *device)
{
    hc_enrolment enrolment = {0};
    FILE *phone = fopen("/dev/urandom", "rb");
    if (!phone) return HC_ERR_NO_KEY;
    size_t keys = fread(enrolment.key, sizeof enrolment.key, 1, phone);
    fclose(phone);
    return keys == 1 ? hc_enrol(device, &enrolment) : HC_ERR_NO_KEY;
}

/* First thing in the day, so that the time of sending does not depend on the day's readings. */
static hc_status start_day(hc_device *device, uint16_t day)
{
    for (;;) {
        hc_status status = hc_advance(device, day);
        if (status != HC_OK && status != HC_ERR_QUEUE_FULL) return status;

        hc_report report;
        status = hc_next_report(device, &report);
        if (status != HC_OK) return status == HC_ERR_NOTHING_DUE ? HC_OK : status;
        printf("period %d: digest %s, ", report.period, HC_DIGEST_PULSE);
        for (int i = 0; i < report.size; i++) printf("%02x", report.bytes[i]);
        printf("\n");
        hc_acknowledge(device, report.measure, report.period);
    }
}

int main(int argc, char **argv)
{
    FILE *flash = argc == 4 ? fopen(argv[1], "r+b") : NULL;
    if (!flash) {
        fprintf(stderr, "usage: touch FLASH_FILE; wearable FLASH_FILE DAY PULSE\n");
        return 2;
    }
    if (!hc_self_test()) return 3;

    static hc_device device;
    static hc_this_state state;
    const hc_storage storage = {flash, BLOCK_SIZE, HC_STORAGE_MIN_BLOCKS, flash_read, flash_write, flash_erase};
    const int32_t values[HC_COLUMNS] = {[HC_COLUMN_HEART_RATE] = atoi(argv[3]) * HC_UNIT};
    const hc_row noon = {values, (uint16_t)atoi(argv[2]), 12 * 60};

    hc_status status = hc_open(&device, &hc_this_study, &state.common, &storage);
    if (status == HC_ERR_NO_KEY) status = enrol(&device);
    if (status == HC_OK) status = start_day(&device, noon.day);
    if (status == HC_OK) status = hc_add_readings(&device, &noon);
    if (status == HC_OK) status = hc_save(&device);
    if (status != HC_OK) fprintf(stderr, "stopped with hc_status %d\n", status);
    return status != HC_OK;
}
