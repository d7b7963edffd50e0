/* What the example needs of a board. To try your own, write these functions for it. */

#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>
#include <stdint.h>

/* What the two readers give when they have no byte. */
enum { BOARD_NOTHING_YET = -1, BOARD_END = -2 };

typedef enum { BOARD_ONLY_PREDICTS, BOARD_LEARNS_ALONE, BOARD_IN_FLEET } board_role;

board_role board_start(int argc, char **argv);

/* A line of text stands in for the sensors. Rows come in as CSV, and predictions go out. */
int board_read_text(void);
void board_write_text(const char *text);
void board_complain(const char *what, const char *about);

/* The line to `frugalfed bridge`. */
int board_read_link(void);
void board_write_link(uint8_t byte);

/* Sleeps until something may have happened, and returns the time in milliseconds. */
uint32_t board_wait(void);

/* Page 0 or 1 of the flash. It is NULL on a board that keeps nothing. */
const void *board_page(unsigned page);
void board_write_page(unsigned page, const void *bytes, size_t size);

#endif
