/* The kind `peak`: a period's value is its highest valid day. Its settings are an hc_column. */
#include "hc_study.h"

void peak_add_row(const hc_measure *measure, hc_progress *progress, const hc_row *row);
void peak_end_day(const hc_measure *measure, hc_progress *progress, uint16_t day, hc_wearer wearer);
