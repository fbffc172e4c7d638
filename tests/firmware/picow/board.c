// What else sets a Pico W apart: a smaller heap, and the pins of its radio chip, such as "LED".

#include "py/runtime.h"
#include "machine_pin.h"
#include "radio.h"

// About what lwIP and the Wi-Fi and Bluetooth drivers leave.
#define HEAP_BYTES (192 * 1024)

void __real_gc_init(void *start, void *end);

void __wrap_gc_init(void *start, void *end) {
    __real_gc_init((char *)end - HEAP_BYTES, end);
}

void machine_pin_ext_init(void) {
}

void machine_pin_ext_set(machine_pin_obj_t *self, bool value) {
    self->last_output_value = value;
    radio(RADIO_SET_PIN, self->id, value, 0);
}

bool machine_pin_ext_get(machine_pin_obj_t *self) {
    return self->last_output_value;
}

void machine_pin_ext_config(machine_pin_obj_t *self, int mode, int value) {
    if (mode != MACHINE_PIN_MODE_IN && mode != MACHINE_PIN_MODE_OUT) {
        mp_raise_ValueError(MP_ERROR_TEXT("only Pin.OUT and Pin.IN are supported for this pin"));
    }
    self->is_output = mode == MACHINE_PIN_MODE_OUT;
    if (value != -1) {
        self->last_output_value = value;
    }
    if (self->is_output) {
        machine_pin_ext_set(self, self->last_output_value);
    }
}
