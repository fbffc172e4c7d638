// The socket module, for TCP clients only. It waits, fails and polls as extmod/modlwip.c does.

#include <stdio.h>
#include <string.h>

#include "py/mperrno.h"
#include "py/mphal.h"
#include "py/runtime.h"
#include "py/stream.h"
#include "radio.h"

#define AF_INET 2
#define SOCK_STREAM 1
#define SO_REUSEADDR 0x04
#define TCP_NODELAY 0x40 // lwIP's TF_NODELAY

enum { NEW, CONNECTING, CONNECTED, PEER_CLOSED }; // or an errno, negated

typedef struct {
    mp_obj_base_t base;
    int handle;
    mp_int_t timeout_ms; // negative for none
    uint8_t padding[36]; // so that it takes as much of the heap as lwIP's
} socket_t;

static int ask(int call, socket_t *self) {
    return radio(call, self->handle, 0, 0);
}

static mp_uint_t failure(int *error, int code) {
    *error = code;
    return MP_STREAM_ERROR;
}

// Sleeps a little and gives 0, or gives the errno for a socket that may wait no longer.
static int wait(socket_t *self, mp_uint_t since_ms) {
    if (self->timeout_ms == 0) {
        return MP_EAGAIN;
    }
    if (self->timeout_ms > 0 && mp_hal_ticks_ms() - since_ms > (mp_uint_t)self->timeout_ms) {
        return MP_ETIMEDOUT;
    }
    mp_event_wait_ms(1);
    return 0;
}

static mp_obj_t socket_make_new(const mp_obj_type_t *type, size_t n_args, size_t n_kw, const mp_obj_t *args) {
    mp_arg_check_num(n_args, n_kw, 0, 4, false);
    if (n_args > 1 && mp_obj_get_int(args[1]) != SOCK_STREAM) {
        mp_raise_NotImplementedError(MP_ERROR_TEXT("the stand-in has only TCP"));
    }
    socket_t *self = mp_obj_malloc_with_finaliser(socket_t, type);
    self->timeout_ms = -1;
    self->handle = radio(RADIO_OPEN, 0, 0, 0);
    if (self->handle < 0) {
        mp_raise_OSError(-self->handle);
    }
    return MP_OBJ_FROM_PTR(self);
}

static mp_obj_t socket_connect(mp_obj_t self_in, mp_obj_t address) {
    socket_t *self = MP_OBJ_TO_PTR(self_in);
    mp_obj_t *parts;
    mp_obj_get_array_fixed_n(address, 2, &parts);
    int state = radio(RADIO_CONNECT, self->handle, (uintptr_t)mp_obj_str_get_str(parts[0]), mp_obj_get_int(parts[1]));
    for (mp_uint_t since_ms = mp_hal_ticks_ms(); state == CONNECTING; state = ask(RADIO_STATE, self)) {
        int code = wait(self, since_ms);
        if (code) {
            mp_raise_OSError(code == MP_EAGAIN ? MP_EINPROGRESS : code);
        }
    }
    if (state < 0) {
        mp_raise_OSError(-state);
    }
    return mp_const_none;
}
static MP_DEFINE_CONST_FUN_OBJ_2(socket_connect_obj, socket_connect);

static mp_uint_t socket_read(mp_obj_t self_in, void *bytes, mp_uint_t size, int *error) {
    socket_t *self = MP_OBJ_TO_PTR(self_in);
    for (mp_uint_t since_ms = mp_hal_ticks_ms();;) {
        int state = ask(RADIO_STATE, self);
        if (state < 0) {
            return failure(error, -state);
        }
        int count = radio(RADIO_READ, self->handle, (uintptr_t)bytes, size);
        if (count || state == PEER_CLOSED) {
            return count;
        }
        int code = wait(self, since_ms);
        if (code) {
            return failure(error, code);
        }
    }
}

static mp_uint_t socket_write(mp_obj_t self_in, const void *bytes, mp_uint_t size, int *error) {
    socket_t *self = MP_OBJ_TO_PTR(self_in);
    int room;
    for (mp_uint_t since_ms = mp_hal_ticks_ms(); !(room = ask(RADIO_ROOM, self));) {
        int state = ask(RADIO_STATE, self);
        int code = state < 0 ? -state : wait(self, since_ms);
        if (code) {
            return failure(error, code);
        }
    }
    // When lwIP has no memory for the segments, even a socket that must not block waits up to 10 s.
    int count;
    for (int tries = 0; tries < 200; tries++) {
        count = radio(RADIO_WRITE, self->handle, (uintptr_t)bytes, MIN((mp_uint_t)room, size));
        if (count != -MP_ENOMEM) {
            break;
        }
        mp_hal_delay_ms(50);
    }
    return count < 0 ? failure(error, -count) : (mp_uint_t)count;
}

static mp_uint_t poll_flags(socket_t *self, mp_uint_t wanted) {
    int state = ask(RADIO_STATE, self);
    switch (state) {
        case NEW:
            return MP_STREAM_POLL_HUP;
        case PEER_CLOSED:
            return wanted & (MP_STREAM_POLL_RD | MP_STREAM_POLL_WR);
        case -MP_ECONNRESET:
            return (wanted & MP_STREAM_POLL_WR) | MP_STREAM_POLL_HUP;
        case -MP_EBADF:
            return MP_STREAM_POLL_NVAL;
    }
    if (state < 0) {
        return MP_STREAM_POLL_ERR;
    }
    return wanted & ((ask(RADIO_UNREAD, self) ? MP_STREAM_POLL_RD : 0) | (ask(RADIO_ROOM, self) ? MP_STREAM_POLL_WR : 0));
}

static mp_uint_t socket_ioctl(mp_obj_t self_in, mp_uint_t request, uintptr_t argument, int *error) {
    socket_t *self = MP_OBJ_TO_PTR(self_in);
    if (request == MP_STREAM_POLL) {
        return poll_flags(self, argument);
    }
    return request == MP_STREAM_CLOSE ? (mp_uint_t)ask(RADIO_CLOSE, self) : failure(error, MP_EINVAL);
}

static mp_obj_t socket_send(mp_obj_t self, mp_obj_t data) {
    mp_buffer_info_t buffer;
    mp_get_buffer_raise(data, &buffer, MP_BUFFER_READ);
    int error;
    mp_uint_t count = socket_write(self, buffer.buf, buffer.len, &error);
    if (count == MP_STREAM_ERROR) {
        mp_raise_OSError(error);
    }
    return MP_OBJ_NEW_SMALL_INT(count);
}
static MP_DEFINE_CONST_FUN_OBJ_2(socket_send_obj, socket_send);

static mp_obj_t socket_recv(mp_obj_t self, mp_obj_t size) {
    vstr_t data;
    vstr_init_len(&data, mp_obj_get_int(size));
    int error;
    data.len = socket_read(self, data.buf, data.len, &error);
    if (data.len == MP_STREAM_ERROR) {
        mp_raise_OSError(error);
    }
    return mp_obj_new_bytes_from_vstr(&data);
}
static MP_DEFINE_CONST_FUN_OBJ_2(socket_recv_obj, socket_recv);

static mp_obj_t socket_settimeout(mp_obj_t self_in, mp_obj_t seconds) {
    socket_t *self = MP_OBJ_TO_PTR(self_in);
    self->timeout_ms = seconds == mp_const_none ? -1 : (mp_int_t)(1000 * mp_obj_get_float(seconds));
    return mp_const_none;
}
static MP_DEFINE_CONST_FUN_OBJ_2(socket_settimeout_obj, socket_settimeout);

static mp_obj_t socket_setblocking(mp_obj_t self, mp_obj_t whether) {
    return socket_settimeout(self, mp_obj_is_true(whether) ? mp_const_none : MP_OBJ_NEW_SMALL_INT(0));
}
static MP_DEFINE_CONST_FUN_OBJ_2(socket_setblocking_obj, socket_setblocking);

static mp_obj_t socket_setsockopt(size_t n_args, const mp_obj_t *args) {
    socket_t *self = MP_OBJ_TO_PTR(args[0]);
    int option = mp_obj_get_int(args[2]);
    if (option == TCP_NODELAY) {
        radio(RADIO_NO_DELAY, self->handle, mp_obj_get_int(args[3]), 0);
    } else if (option != SO_REUSEADDR) {
        mp_printf(&mp_plat_print, "Warning: lwip.setsockopt() not implemented\n");
    }
    return mp_const_none;
}
static MP_DEFINE_CONST_FUN_OBJ_VAR_BETWEEN(socket_setsockopt_obj, 4, 4, socket_setsockopt);

static const mp_rom_map_elem_t socket_locals_table[] = {
    { MP_ROM_QSTR(MP_QSTR___del__), MP_ROM_PTR(&mp_stream_close_obj) },
    { MP_ROM_QSTR(MP_QSTR_close), MP_ROM_PTR(&mp_stream_close_obj) },
    { MP_ROM_QSTR(MP_QSTR_connect), MP_ROM_PTR(&socket_connect_obj) },
    { MP_ROM_QSTR(MP_QSTR_read), MP_ROM_PTR(&mp_stream_read_obj) },
    { MP_ROM_QSTR(MP_QSTR_readinto), MP_ROM_PTR(&mp_stream_readinto_obj) },
    { MP_ROM_QSTR(MP_QSTR_readline), MP_ROM_PTR(&mp_stream_unbuffered_readline_obj) },
    { MP_ROM_QSTR(MP_QSTR_recv), MP_ROM_PTR(&socket_recv_obj) },
    { MP_ROM_QSTR(MP_QSTR_send), MP_ROM_PTR(&socket_send_obj) },
    { MP_ROM_QSTR(MP_QSTR_setblocking), MP_ROM_PTR(&socket_setblocking_obj) },
    { MP_ROM_QSTR(MP_QSTR_setsockopt), MP_ROM_PTR(&socket_setsockopt_obj) },
    { MP_ROM_QSTR(MP_QSTR_settimeout), MP_ROM_PTR(&socket_settimeout_obj) },
    { MP_ROM_QSTR(MP_QSTR_write), MP_ROM_PTR(&mp_stream_write_obj) },
};
static MP_DEFINE_CONST_DICT(socket_locals, socket_locals_table);

static const mp_stream_p_t socket_stream = { .read = socket_read, .write = socket_write, .ioctl = socket_ioctl };

static MP_DEFINE_CONST_OBJ_TYPE(socket_type, MP_QSTR_socket, MP_TYPE_FLAG_NONE,
    make_new, socket_make_new, protocol, &socket_stream, locals_dict, &socket_locals);

// Every name has one address. Looking it up blocks, as it does on the board.
static mp_obj_t getaddrinfo(size_t n_args, const mp_obj_t *args) {
    const char *host = mp_obj_str_get_str(args[0]);
    if (host[strspn(host, "0123456789.")]) {
        int ms = radio(RADIO_LOOK_UP, 0, 0, 0);
        mp_hal_delay_ms(ms < 0 ? -ms : ms);
        if (ms < 0) {
            mp_raise_OSError(-2);
        }
        host = "192.0.2.1";
    }
    mp_obj_t address[] = { mp_obj_new_str_from_cstr(host), args[1] };
    mp_obj_t fields[] = {
        MP_OBJ_NEW_SMALL_INT(AF_INET), MP_OBJ_NEW_SMALL_INT(SOCK_STREAM), MP_OBJ_NEW_SMALL_INT(0),
        MP_OBJ_NEW_QSTR(MP_QSTR_), mp_obj_new_tuple(2, address),
    };
    mp_obj_t found = mp_obj_new_tuple(5, fields);
    return mp_obj_new_list(1, &found);
}
static MP_DEFINE_CONST_FUN_OBJ_VAR_BETWEEN(getaddrinfo_obj, 2, 6, getaddrinfo);

static const mp_rom_map_elem_t module_table[] = {
    { MP_ROM_QSTR(MP_QSTR___name__), MP_ROM_QSTR(MP_QSTR_socket) },
    { MP_ROM_QSTR(MP_QSTR_socket), MP_ROM_PTR(&socket_type) },
    { MP_ROM_QSTR(MP_QSTR_getaddrinfo), MP_ROM_PTR(&getaddrinfo_obj) },
    { MP_ROM_QSTR(MP_QSTR_AF_INET), MP_ROM_INT(AF_INET) },
    { MP_ROM_QSTR(MP_QSTR_AF_INET6), MP_ROM_INT(10) },
    { MP_ROM_QSTR(MP_QSTR_SOCK_STREAM), MP_ROM_INT(SOCK_STREAM) },
    { MP_ROM_QSTR(MP_QSTR_SOCK_DGRAM), MP_ROM_INT(2) },
    { MP_ROM_QSTR(MP_QSTR_SOL_SOCKET), MP_ROM_INT(1) },
    { MP_ROM_QSTR(MP_QSTR_SO_REUSEADDR), MP_ROM_INT(SO_REUSEADDR) },
    { MP_ROM_QSTR(MP_QSTR_IPPROTO_TCP), MP_ROM_INT(6) },
    { MP_ROM_QSTR(MP_QSTR_TCP_NODELAY), MP_ROM_INT(TCP_NODELAY) },
};
static MP_DEFINE_CONST_DICT(module_globals, module_table);

const mp_obj_module_t stand_in_socket_module = { .base = { &mp_type_module }, .globals = (mp_obj_dict_t *)&module_globals };

MP_REGISTER_EXTENSIBLE_MODULE(MP_QSTR_socket, stand_in_socket_module);
