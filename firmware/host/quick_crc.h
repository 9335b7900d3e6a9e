/* The device's checksum goes bit by bit, and would take most of a simulation's time. Tables are quicker, but a record
 * holds a key, which must not choose an address. So only simulated devices use them. */
#include <stdint.h>

typedef struct {
    uint32_t of[8][256]; /* one byte followed by 0 to 7 zeros */
} crc_tables;

/* Between these calls, hc_crc32 uses `tables` on this thread. */
void quick_crc_start(crc_tables *tables);
void quick_crc_stop(void);
