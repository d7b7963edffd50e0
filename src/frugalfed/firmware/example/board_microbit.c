/* QEMU's microbit, a Cortex-M0 without a floating-point unit. Its one UART has the text. */

#include "board.h"

#define UART(offset) (*(volatile uint32_t *)(0x40002000 + (offset)))
#define START_RECEIVING UART(0x000)
#define START_SENDING UART(0x008)
#define HAS_RECEIVED UART(0x108)
#define HAS_SENT UART(0x11C)
#define ENABLE UART(0x500)
#define BYTE_IN UART(0x518)
#define BYTE_OUT UART(0x51C)

board_role board_start(int argc, char **argv) {
    (void)argc;
    (void)argv;
    ENABLE = 4;
    START_RECEIVING = 1;
    START_SENDING = 1;
    return BOARD_LEARNS_ALONE;
}

int board_read_text(void) {
    if (!HAS_RECEIVED) {
        return BOARD_NOTHING_YET;
    }
    HAS_RECEIVED = 0;
    return (int)(BYTE_IN & 0xFF);
}

void board_write_text(const char *text) {
    while (*text) {
        BYTE_OUT = (uint8_t)*text++;
        while (!HAS_SENT) {
        }
        HAS_SENT = 0;
    }
}

void board_complain(const char *what, const char *about) {
    (void)what;
    (void)about;
}
