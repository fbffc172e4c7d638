// network.WLAN, for a station only, with the interface of extmod/network_cyw43.c.

#include "py/mperrno.h"
#include "py/runtime.h"
#include "hardware/irq.h"
#include "radio.h"

#define LINK_UP 3
#define RADIO_IRQ XIP_IRQ // which the port does not use

static const mp_obj_base_t station = { &wlan_type };
static bool is_active;

// A packet must end the core's sleep, as the real chip's interrupt does.
static void on_packet(void) {
    radio(RADIO_ACKNOWLEDGE, 0, 0, 0);
}

static mp_obj_t wlan_make_new(const mp_obj_type_t *type, size_t n_args, size_t n_kw, const mp_obj_t *args) {
    mp_arg_check_num(n_args, n_kw, 0, 1, false);
    if (n_args && mp_obj_get_int(args[0]) != 0) {
        mp_raise_NotImplementedError(MP_ERROR_TEXT("the stand-in has no access point"));
    }
    return MP_OBJ_FROM_PTR(&station);
}

static mp_obj_t wlan_disconnect(mp_obj_t self) {
    radio(RADIO_LEAVE, 0, 0, 0);
    return mp_const_none;
}
static MP_DEFINE_CONST_FUN_OBJ_1(wlan_disconnect_obj, wlan_disconnect);

static mp_obj_t wlan_active(size_t n_args, const mp_obj_t *args) {
    if (n_args == 1) {
        return mp_obj_new_bool(is_active);
    }
    is_active = mp_obj_is_true(args[1]);
    irq_set_exclusive_handler(RADIO_IRQ, on_packet);
    irq_set_enabled(RADIO_IRQ, is_active);
    return is_active ? mp_const_none : wlan_disconnect(args[0]);
}
static MP_DEFINE_CONST_FUN_OBJ_VAR_BETWEEN(wlan_active_obj, 1, 2, wlan_active);

static mp_obj_t wlan_connect(size_t n_args, const mp_obj_t *args) {
    if (!is_active) {
        mp_raise_OSError(MP_EPERM);
    }
    const char *key = n_args > 2 && args[2] != mp_const_none ? mp_obj_str_get_str(args[2]) : "";
    radio(RADIO_JOIN, (uintptr_t)mp_obj_str_get_str(args[1]), (uintptr_t)key, 0);
    return mp_const_none;
}
static MP_DEFINE_CONST_FUN_OBJ_VAR_BETWEEN(wlan_connect_obj, 2, 3, wlan_connect);

static mp_obj_t wlan_status(mp_obj_t self) {
    return MP_OBJ_NEW_SMALL_INT(radio(RADIO_STATUS, 0, 0, 0));
}
static MP_DEFINE_CONST_FUN_OBJ_1(wlan_status_obj, wlan_status);

static mp_obj_t wlan_isconnected(mp_obj_t self) {
    return mp_obj_new_bool(radio(RADIO_STATUS, 0, 0, 0) == LINK_UP);
}
static MP_DEFINE_CONST_FUN_OBJ_1(wlan_isconnected_obj, wlan_isconnected);

static mp_obj_t wlan_config(size_t n_args, const mp_obj_t *args, mp_map_t *options) {
    if (n_args != 1 || options->used != 1 || !mp_map_lookup(options, MP_OBJ_NEW_QSTR(MP_QSTR_pm), MP_MAP_LOOKUP)) {
        mp_raise_NotImplementedError(MP_ERROR_TEXT("the stand-in takes only pm="));
    }
    return mp_const_none;
}
static MP_DEFINE_CONST_FUN_OBJ_KW(wlan_config_obj, 1, wlan_config);

static const mp_rom_map_elem_t wlan_locals_table[] = {
    { MP_ROM_QSTR(MP_QSTR_active), MP_ROM_PTR(&wlan_active_obj) },
    { MP_ROM_QSTR(MP_QSTR_config), MP_ROM_PTR(&wlan_config_obj) },
    { MP_ROM_QSTR(MP_QSTR_connect), MP_ROM_PTR(&wlan_connect_obj) },
    { MP_ROM_QSTR(MP_QSTR_disconnect), MP_ROM_PTR(&wlan_disconnect_obj) },
    { MP_ROM_QSTR(MP_QSTR_isconnected), MP_ROM_PTR(&wlan_isconnected_obj) },
    { MP_ROM_QSTR(MP_QSTR_status), MP_ROM_PTR(&wlan_status_obj) },
    { MP_ROM_QSTR(MP_QSTR_IF_STA), MP_ROM_INT(0) },
    { MP_ROM_QSTR(MP_QSTR_IF_AP), MP_ROM_INT(1) },
    { MP_ROM_QSTR(MP_QSTR_PM_NONE), MP_ROM_INT(0x10) },
    { MP_ROM_QSTR(MP_QSTR_PM_PERFORMANCE), MP_ROM_INT(0xa11142) },
    { MP_ROM_QSTR(MP_QSTR_PM_POWERSAVE), MP_ROM_INT(0x11) },
};
static MP_DEFINE_CONST_DICT(wlan_locals, wlan_locals_table);

MP_DEFINE_CONST_OBJ_TYPE(wlan_type, MP_QSTR_CYW43, MP_TYPE_FLAG_NONE, make_new, wlan_make_new, locals_dict, &wlan_locals);
