//! The functions of MIT Kerberos that ringmill calls (RFC 2744). The library is loaded when it is first needed, so a node
//! that does not use Kerberos runs without it.

use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;

const FILE: &str = "libgssapi_krb5.so.2";

pub type Status = u32;
/// Any of the library's opaque objects.
pub type Handle = *mut c_void;

#[repr(C)]
pub struct Buffer {
    pub length: usize,
    pub value: *mut c_void,
}

#[repr(C)]
pub struct Oid {
    pub length: u32,
    pub elements: *const u8,
}

#[repr(C)]
pub struct OidSet {
    pub count: usize,
    pub elements: *const Oid,
}

#[repr(C)]
pub struct KeyValue {
    pub key: *const c_char,
    pub value: *const c_char,
}

#[repr(C)]
pub struct KeyValueSet {
    pub count: u32,
    pub elements: *const KeyValue,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
            _loaded: libloading::Library,
        }

        fn load() -> Result<Library, libloading::Error> {
            // SAFETY: the library's initializers have no preconditions, the signatures are those of its headers, and the
            // pointers are stored with the library that they point into.
            unsafe {
                let loaded = libloading::Library::new(FILE)?;
                Ok(Library { $($name: *loaded.get(stringify!($name).as_bytes())?,)* _loaded: loaded })
            }
        }
    };
}

functions! {
    gss_import_name(*mut Status, *const Buffer, *const Oid, *mut Handle) -> Status;
    gss_display_name(*mut Status, Handle, *mut Buffer, Handle) -> Status;
    gss_display_status(*mut Status, Status, c_int, *const Oid, *mut u32, *mut Buffer) -> Status;
    gss_acquire_cred_from(*mut Status, Handle, u32, *const OidSet, c_int, *const KeyValueSet, *mut Handle, Handle, Handle)
        -> Status;
    gss_accept_sec_context(
        *mut Status, *mut Handle, Handle, *const Buffer, Handle, *mut Handle, Handle, *mut Buffer, *mut u32, Handle, Handle
    ) -> Status;
    gss_init_sec_context(
        *mut Status, Handle, *mut Handle, Handle, *const Oid, u32, u32, Handle, *const Buffer, Handle, *mut Buffer,
        *mut u32, Handle
    ) -> Status;
    gss_wrap(*mut Status, Handle, c_int, u32, *const Buffer, Handle, *mut Buffer) -> Status;
    gss_unwrap(*mut Status, Handle, *const Buffer, *mut Buffer, Handle, Handle) -> Status;
    gss_release_buffer(*mut Status, *mut Buffer) -> Status;
    gss_release_name(*mut Status, *mut Handle) -> Status;
    gss_release_cred(*mut Status, *mut Handle) -> Status;
    gss_delete_sec_context(*mut Status, *mut Handle, *mut Buffer) -> Status;
    krb5_init_context(*mut Handle) -> i32;
    krb5_free_context(Handle) -> ();
    krb5_get_default_realm(Handle, *mut *mut c_char) -> i32;
    krb5_free_default_realm(Handle, *mut c_char) -> ();
    krb5_cc_resolve(Handle, *const c_char, *mut Handle) -> i32;
    krb5_cc_destroy(Handle, Handle) -> i32;
}

pub fn library() -> Result<&'static Library, String> {
    static LIBRARY: LazyLock<Result<Library, libloading::Error>> = LazyLock::new(load);
    LIBRARY.as_ref().map_err(|error| format!("GSSAPI needs MIT Kerberos, such as Debian's libgssapi-krb5-2: {error}"))
}
