# A Pico W without its radio chip, so the SDK builds it as a Pico.
set(PICO_BOARD "pico")
set(PICO_PLATFORM "rp2040")
set(MICROPY_SOURCE_BOARD ${MICROPY_BOARD_DIR}/board.c ${MICROPY_BOARD_DIR}/socket.c ${MICROPY_BOARD_DIR}/wlan.c)
set(MICROPY_FROZEN_MANIFEST ${MICROPY_BOARD_DIR}/manifest.py)
add_link_options(-Wl,--wrap=gc_init)
