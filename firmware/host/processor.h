/* How many of the builds in base/building.py, after the plain one, this processor and its system can run. */
int processor_level(void);
