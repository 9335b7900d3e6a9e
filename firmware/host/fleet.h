/* Takes one simulated device after another through a whole study. */
#include <stddef.h>

#include "hc_device.h"

typedef struct {
    const uint32_t *keys;
    const int32_t *days_0;
    const int64_t *first_rows, *end_rows; /* each donor's rows, which are in order of time */
    const hc_wearer *wearers;             /* like the next three, for each row */
    const int32_t *days;
    const uint16_t *minutes;
    const int32_t *values;
} fleet_donors;

/* One measure's reports, by period and then by donor. */
typedef struct {
    uint8_t *sent;
    uint8_t *bytes;
} fleet_outbox;

/* Run donors `first` to `end` - 1 of `count`, to the end of the study. There is an outbox for each measure.
 * Calls for different donors may overlap. */
hc_status fleet_run(const hc_study *study, const fleet_donors *donors, size_t first, size_t end, size_t count,
                    const fleet_outbox *outboxes);
