//! Makes bags appear to librealsense as cameras that are plugged in.
//!
//! The linker prefers the functions here to the library's own. They add the bags to each new
//! context, and accept the controls, which playback would refuse. All else is the real library.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use realsense_rust::kind::Rs2Option;

use super::bags::Bag;

type Handle = *mut c_void;

static PLUGGED_IN: Mutex<Vec<CString>> = Mutex::new(Vec::new());
static CONTROLS: Mutex<Vec<(c_int, f32)>> = Mutex::new(Vec::new());

/// The one bus, which a test has to itself. It starts with nothing plugged in.
pub struct Usb {
    _turn: MutexGuard<'static, ()>,
}

impl Usb {
    pub fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let usb = Self {
            _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner),
        };
        usb.plug_in_only(&[]);
        CONTROLS.lock().unwrap().clear();
        usb
    }

    pub fn plug_in_only(&self, cameras: &[&Bag]) {
        let path = |bag: &&Bag| CString::new(bag.path.as_os_str().as_bytes()).unwrap();
        *PLUGGED_IN.lock().unwrap() = cameras.iter().map(path).collect();
    }

    /// Checks the controls that were set since the last check, in order.
    pub fn assert_controls(&self, expected: &[(Rs2Option, f32)]) {
        let set = std::mem::take(&mut *CONTROLS.lock().unwrap());
        let code = |&(option, value)| (option as c_int, value);
        assert_eq!(set, expected.iter().map(code).collect::<Vec<_>>());
    }
}

impl Drop for Usb {
    fn drop(&mut self) {
        self.plug_in_only(&[]);
    }
}

unsafe extern "C" {
    fn dlsym(library: Handle, name: *const c_char) -> Handle;
    fn rs2_context_add_device(context: Handle, file: *const c_char, error: *mut Handle) -> Handle;
}

/// The library's own function of this name.
fn real(name: &CStr) -> Handle {
    const RTLD_NEXT: Handle = std::ptr::without_provenance_mut(usize::MAX);
    // SAFETY: the name is a C string.
    let function = unsafe { dlsym(RTLD_NEXT, name.as_ptr()) };
    assert!(!function.is_null());
    function
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rs2_create_context(version: c_int, error: *mut Handle) -> Handle {
    type Create = unsafe extern "C" fn(c_int, *mut Handle) -> Handle;

    // SAFETY: the signatures are those of rs_context.h, where a null error pointer is allowed.
    unsafe {
        let create = std::mem::transmute::<Handle, Create>(real(c"rs2_create_context"));
        let context = create(version, error);
        for bag in PLUGGED_IN.lock().unwrap().iter() {
            // The handle is never freed, as the context lists the bag only while it exists.
            rs2_context_add_device(context, bag.as_ptr(), null_mut());
        }
        context
    }
}

#[unsafe(no_mangle)]
extern "C" fn rs2_is_option_read_only(_: Handle, _: c_int, _: *mut Handle) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn rs2_set_option(_: Handle, option: c_int, value: f32, _: *mut Handle) {
    CONTROLS.lock().unwrap().push((option, value));
}

/// A bag keeps an option's value but not its range.
#[unsafe(no_mangle)]
extern "C" fn rs2_get_option_range(
    _: Handle,
    option: c_int,
    min: &mut MaybeUninit<f32>,
    max: &mut MaybeUninit<f32>,
    step: &mut MaybeUninit<f32>,
    default: &mut MaybeUninit<f32>,
    _: *mut Handle,
) {
    let range = match option {
        _ if option == Rs2Option::Exposure as c_int => [1.0, 10_000.0, 1.0, 166.0],
        _ if option == Rs2Option::WhiteBalance as c_int => [2800.0, 6500.0, 10.0, 4600.0],
        // Narrower than a D435's, so that a gain can pass the settings' check and fail here.
        _ => [0.0, 100.0, 1.0, 64.0],
    };
    for (place, value) in [min, max, step, default].into_iter().zip(range) {
        place.write(value);
    }
}
