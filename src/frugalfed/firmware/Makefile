# `make host` builds the example for this computer, and `make m4` and `make m0` for QEMU's boards.
CFLAGS ?= -O2
ARM_CC ?= arm-none-eabi-gcc
M0_RAM ?= 16K

RULES = -std=c99 -Wall -Wextra -Werror -pedantic -ffp-contract=off -I.
SOURCES = frugalfed.c example/main.c example/csv.c
INPUTS = $(SOURCES) frugalfed.h frugalfed_model.h example/board.h example/csv.h
ARM = $(RULES) -Os -mthumb -fno-math-errno -ffunction-sections -fdata-sections --specs=picolibc.specs

.PHONY: host m4 m0 clean

host: device
m4: device-m4.elf
m0: device-m0.elf

device: $(INPUTS) example/board_host.c example/board_alone.c
	$(CC) $(RULES) $(CFLAGS) $(SOURCES) example/board_host.c example/board_alone.c -lm -o $@

device-m4.elf: $(INPUTS) example/board_mps2.c
	$(ARM_CC) -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16 -Texample/mps2.ld $(ARM) \
		$(SOURCES) example/board_mps2.c -lm -o $@

device-m0.elf: $(INPUTS) example/board_microbit.c example/board_alone.c
	$(ARM_CC) -mcpu=cortex-m0 -Wl,--defsym=board_ram=$(M0_RAM) -Texample/microbit.ld $(ARM) \
		$(SOURCES) example/board_microbit.c example/board_alone.c -lm -o $@

clean:
	rm -f device device-m4.elf device-m0.elf
