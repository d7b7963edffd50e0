/* Your computer as a board. It reads standard input, and with --learn it learns alone. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"

board_role board_start(int argc, char **argv) {
    const int learns = argc == 2 && !strcmp(argv[1], "--learn");
    if (argc > 1 && !learns) {
        board_complain("Usage: device [--learn] < ROWS.csv", "");
        exit(2);
    }
    return learns ? BOARD_LEARNS_ALONE : BOARD_ONLY_PREDICTS;
}

int board_read_text(void) {
    const int byte = getchar();
    return byte == EOF ? BOARD_END : byte;
}

void board_write_text(const char *text) {
    fputs(text, stdout);
    if (*text == '\n') {
        fflush(stdout);
    }
}

void board_complain(const char *what, const char *about) {
    fprintf(stderr, "%s%s\n", what, about);
}
