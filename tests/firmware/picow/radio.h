// The registers of the emulator's radio. emulator/radio.mjs is their other side.
#pragma once

#include <stdint.h>

// In the order of CALLS in radio.mjs. A negative result is an errno.
enum {
    RADIO_ACKNOWLEDGE,
    RADIO_JOIN,     // (ssid, key), as C strings
    RADIO_LEAVE,
    RADIO_STATUS,
    RADIO_SET_PIN,  // (pin, level)
    RADIO_LOOK_UP,  // gives the milliseconds that it takes, negated if it fails
    RADIO_OPEN,     // gives a handle
    RADIO_CONNECT,  // (handle, host, port)
    RADIO_STATE,    // (handle)
    RADIO_ROOM,     // (handle)
    RADIO_WRITE,    // (handle, bytes, count)
    RADIO_UNREAD,   // (handle)
    RADIO_READ,     // (handle, bytes, count)
    RADIO_NO_DELAY, // (handle, whether)
    RADIO_CLOSE,    // (handle)
};

static inline int radio(int call, uintptr_t a, uintptr_t b, uintptr_t c) {
    volatile uint32_t *registers = (volatile uint32_t *)0x40070000;
    __asm volatile ("" ::: "memory");
    registers[1] = a;
    registers[2] = b;
    registers[3] = c;
    registers[0] = call;
    int result = registers[0];
    __asm volatile ("" ::: "memory");
    return result;
}
