/* The rest of a board that has no line to a fleet, no clock and no flash. */

#include "board.h"

int board_read_link(void) {
    return BOARD_END;
}

void board_write_link(uint8_t byte) {
    (void)byte;
}

uint32_t board_wait(void) {
    return 0;
}

const void *board_page(unsigned page) {
    (void)page;
    return NULL;
}

void board_write_page(unsigned page, const void *bytes, size_t size) {
    (void)page;
    (void)bytes;
    (void)size;
}
