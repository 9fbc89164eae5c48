//! Safe wrappers of the GSS-API, for the Kerberos mechanism alone. Every call may read files, and those of an initiator
//! may wait for the KDC.

use std::ffi::{CStr, CString, c_int};
use std::ptr::{null, null_mut};

use super::library::{Buffer, Handle, KeyValue, KeyValueSet, Library, Oid, OidSet, Status, library};

const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";
const HOST_BASED_SERVICE: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04";

const CONTINUE_NEEDED: Status = 1;
const INDEFINITE: u32 = u32::MAX;
const MUTUAL: u32 = 2;
const INTEGRITY: u32 = 32;
const ANONYMOUS: u32 = 64;
/// KRB5KRB_AP_ERR_TKT_NYV.
const NOT_YET_VALID: i32 = -1_765_328_351;

/// Its text comes from the library, which puts no key or ticket into it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", message.escape_debug())]
pub struct GssError {
    message: String,
    /// Whether a client with valid credentials may get it, and then succeed with its next attempt.
    pub is_retriable: bool,
}

impl From<String> for GssError {
    fn from(message: String) -> Self {
        Self { message, is_retriable: false }
    }
}

fn oid(bytes: &'static [u8]) -> Oid {
    Oid { length: bytes.len() as u32, elements: bytes.as_ptr() }
}

/// The library only reads it.
fn input(bytes: &[u8]) -> Buffer {
    Buffer { length: bytes.len(), value: bytes.as_ptr().cast_mut().cast() }
}

/// Makes a call that may fill a buffer, and returns its status, its minor status, and a copy of the buffer.
fn with_output(library: &Library, call: impl FnOnce(*mut Status, *mut Buffer) -> Status) -> (Status, Status, Vec<u8>) {
    let (mut minor, mut output) = (0, Buffer { length: 0, value: null_mut() });
    let major = call(&raw mut minor, &raw mut output);
    if output.value.is_null() {
        return (major, minor, Vec::new());
    }
    // SAFETY: the library has allocated `length` bytes at `value`, which we release once and do not use again.
    unsafe {
        let bytes = std::slice::from_raw_parts(output.value.cast::<u8>(), output.length).to_vec();
        (library.gss_release_buffer)(&mut 0, &raw mut output);
        (major, minor, bytes)
    }
}

/// Returns the call's output, and whether it has completed a context. Any other supplementary status is an error.
fn checked(
    library: &Library,
    call: impl FnOnce(*mut Status, *mut Buffer) -> Status,
) -> Result<(Vec<u8>, bool), GssError> {
    let (major, minor, output) = with_output(library, call);
    if major <= CONTINUE_NEEDED {
        return Ok((output, major == 0));
    }
    let (status, kind) = if minor == 0 { (major, 1) } else { (minor, 2) };
    // SAFETY: every pointer is valid for the call, and the mechanism may be null.
    let display = |minor, text| unsafe { (library.gss_display_status)(minor, status, kind, null(), &mut 0, text) };
    let message = String::from_utf8_lossy(&with_output(library, display).2).chars().take(300).collect();
    Err(GssError { message, is_retriable: minor.cast_signed() == NOT_YET_VALID })
}

/// An object of the library, which may be null.
struct Owned {
    library: &'static Library,
    handle: Handle,
    release: fn(&Library, *mut Handle),
}

// SAFETY: MIT's objects may be used on any thread, by one at a time, and nothing else has this one.
unsafe impl Send for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            (self.release)(self.library, &raw mut self.handle);
        }
    }
}

pub struct Name(Owned);

impl Name {
    fn empty(library: &'static Library) -> Self {
        // SAFETY: `Owned` passes a live name, once.
        let release = |library: &Library, name| _ = unsafe { (library.gss_release_name)(&mut 0, name) };
        Self(Owned { library, handle: null_mut(), release })
    }

    fn import(text: &str, kind: &'static [u8]) -> Result<Self, GssError> {
        let (library, text, kind) = (library()?, input(text.as_bytes()), oid(kind));
        let mut name = Self::empty(library);
        // SAFETY: every pointer is valid for the call.
        checked(library, |minor, _| unsafe { (library.gss_import_name)(minor, &text, &kind, &mut name.0.handle) })?;
        Ok(name)
    }

    pub fn of_principal(principal: &str) -> Result<Self, GssError> {
        Self::import(principal, PRINCIPAL_NAME)
    }

    pub fn of_service(service: &str, host: &str) -> Result<Self, GssError> {
        Self::import(&format!("{service}@{host}"), HOST_BASED_SERVICE)
    }

    fn text(&self) -> Result<String, GssError> {
        let Owned { library, handle, .. } = self.0;
        // SAFETY: the name is live or null, which the library checks, and the name's type may be null.
        let (text, _) =
            checked(library, |minor, text| unsafe { (library.gss_display_name)(minor, handle, text, null_mut()) })?;
        String::from_utf8(text).map_err(|_| String::from("the principal is not UTF-8").into())
    }
}

#[derive(Clone, Copy)]
pub enum Usage {
    Initiate = 1,
    Accept = 2,
}

pub struct Credential(Owned);

impl Credential {
    /// `store` says where the keys and tickets are, as in `("keytab", path)`.
    pub fn acquire(name: Option<&Name>, usage: Usage, store: &[(&CStr, &[u8])]) -> Result<Self, GssError> {
        let library = library()?;
        let values = store.iter().map(|(_, value)| CString::new(*value)).collect::<Result<Vec<_>, _>>();
        let values = values.map_err(|_| String::from("a path has a NUL"))?;
        let pairs = Vec::from_iter(
            store.iter().zip(&values).map(|((key, _), it)| KeyValue { key: key.as_ptr(), value: it.as_ptr() }),
        );
        let (set, mechanism) = (KeyValueSet { count: pairs.len() as u32, elements: pairs.as_ptr() }, oid(KERBEROS));
        let (store, mechanisms) =
            (if pairs.is_empty() { null() } else { &raw const set }, OidSet { count: 1, elements: &mechanism });
        // SAFETY: `Owned` passes a live credential, once.
        let release = |library: &Library, it| _ = unsafe { (library.gss_release_cred)(&mut 0, it) };
        let (name, mut owned) =
            (name.map_or(null_mut(), |name| name.0.handle), Owned { library, handle: null_mut(), release });
        let (acquire, usage, none) = (library.gss_acquire_cred_from, usage as c_int, null_mut());
        // SAFETY: every pointer is valid for the call, or null where the library allows that.
        checked(library, |minor, _| unsafe {
            acquire(minor, name, INDEFINITE, &mechanisms, usage, store, &mut owned.handle, none, none)
        })?;
        Ok(Self(owned))
    }
}

/// One end of a security context.
pub struct Context {
    owned: Owned,
    credential: Credential,
}

impl Context {
    pub fn new(credential: Credential) -> Self {
        // SAFETY: `Owned` passes a live context, once, and the output token may be null.
        let release = |library: &Library, it| _ = unsafe { (library.gss_delete_sec_context)(&mut 0, it, null_mut()) };
        Self { owned: Owned { library: credential.0.library, handle: null_mut(), release }, credential }
    }

    /// Returns the token for the client, which may be empty, and the client's principal once the context is complete.
    pub fn accept(&mut self, token: &[u8]) -> Result<(Vec<u8>, Option<String>), GssError> {
        let (library, credential, token, none) =
            (self.owned.library, self.credential.0.handle, input(token), null_mut());
        let (accept, context, mut client, mut flags) =
            (library.gss_accept_sec_context, &raw mut self.owned.handle, Name::empty(library), 0);
        // SAFETY: every pointer is valid for the call, or null where the library allows that.
        let (output, is_complete) = checked(library, |minor, output| unsafe {
            accept(minor, context, credential, &token, none, &mut client.0.handle, none, output, &mut flags, none, none)
        })?;
        if flags & ANONYMOUS != 0 {
            return Err(String::from("the ticket is anonymous").into());
        }
        Ok((output, is_complete.then(|| client.text()).transpose()?))
    }

    /// Returns the token for the server, and whether the context is complete. The server must prove itself too.
    pub fn initiate(&mut self, server: &Name, token: &[u8]) -> Result<(Vec<u8>, bool), GssError> {
        let (library, credential, token, none) =
            (self.owned.library, self.credential.0.handle, input(token), null_mut());
        let (initiate, context, mechanism) = (library.gss_init_sec_context, &raw mut self.owned.handle, oid(KERBEROS));
        let (server, flags) = (server.0.handle, MUTUAL | INTEGRITY);
        // SAFETY: every pointer is valid for the call, or null where the library allows that.
        checked(library, |minor, output| unsafe {
            initiate(
                minor,
                credential,
                context,
                server,
                &mechanism,
                flags,
                0,
                none,
                &token,
                none,
                output,
                null_mut(),
                none,
            )
        })
    }

    /// Signs the message.
    pub fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>, GssError> {
        let (Owned { library, handle, .. }, message) = (&self.owned, input(message));
        // SAFETY: the context is live or null, which the library checks, and the other pointers are valid or optional.
        Ok(checked(library, |minor, output| unsafe {
            (library.gss_wrap)(minor, *handle, 0, 0, &message, null_mut(), output)
        })?
        .0)
    }

    pub fn unwrap(&mut self, token: &[u8]) -> Result<Vec<u8>, GssError> {
        let (Owned { library, handle, .. }, token, none) = (&self.owned, input(token), null_mut());
        // SAFETY: as for `wrap`.
        Ok(checked(library, |minor, output| unsafe {
            (library.gss_unwrap)(minor, *handle, &token, output, none, none)
        })?
        .0)
    }
}

fn with_krb5<T>(call: impl FnOnce(&Library, Handle) -> Option<T>) -> Option<T> {
    let (library, mut context) = (library().ok()?, null_mut());
    // SAFETY: the context is freed once, after its last use, and only if it was created.
    unsafe {
        ((library.krb5_init_context)(&mut context) == 0).then_some(())?;
        let result = call(library, context);
        (library.krb5_free_context)(context);
        result
    }
}

/// The `default_realm` of `krb5.conf`.
pub fn default_realm() -> Option<String> {
    // SAFETY: on success the library returns a C string, which is freed once, after it has been copied.
    with_krb5(|library, context| unsafe {
        let mut realm = null_mut();
        ((library.krb5_get_default_realm)(context, &mut realm) == 0).then_some(())?;
        let text = CStr::from_ptr(realm).to_string_lossy().into_owned();
        (library.krb5_free_default_realm)(context, realm);
        Some(text)
    })
}

pub fn destroy_ticket_cache(name: &str) {
    let Ok(name) = CString::new(name) else { return };
    // SAFETY: the handle is used only if it was resolved, and destroying the cache releases it.
    with_krb5(|library, context| unsafe {
        let mut cache = null_mut();
        ((library.krb5_cc_resolve)(context, name.as_ptr(), &mut cache) == 0)
            .then(|| (library.krb5_cc_destroy)(context, cache))
    });
}
