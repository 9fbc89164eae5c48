//! Runs a target under libFuzzer. `tests/fuzz/run` builds this with coverage and sets its environment.

use std::backtrace::Backtrace;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, PanicHookInfo, catch_unwind};
use std::path::{Path, PathBuf};
use std::{env, fs};

use libfuzzer_sys as _;
use nix::sys::signal::{SigSet, Signal};

use super::{Target, round};
use crate::testing::allocator;

/// The memory limit for one input, including the simulated machines that it runs on.
const MEMORY_BYTES_MAX: usize = 32 << 20;
const KEEP: c_int = 0;
const REJECT: c_int = -1;

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        arguments: *mut *mut *const c_char,
        run: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

/// libfuzzer-sys requires this symbol for its own `main`, which is unused.
#[unsafe(no_mangle)]
fn rust_fuzzer_test_input(_: &[u8]) -> i32 {
    unreachable!("the driver is given a callback")
}

thread_local! {
    static TARGET: RefCell<Target> = const { RefCell::new(Target(Vec::new())) };
    static ROUND: RefCell<Vec<Vec<u8>>> = RefCell::default();
    /// The source locations that have panicked. The run continues, and reports each once.
    static PLACES: RefCell<BTreeSet<String>> = RefCell::default();
    /// While this is set, further panics are only consequences of the first.
    static IS_UNWINDING: Cell<bool> = const { Cell::new(false) };
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set; use tests/fuzz/run"))
}

fn subdir(name: &str) -> PathBuf {
    Path::new(&variable("RINGMILL_FUZZ_DIR")).join(name)
}

fn save(dir: &Path, inputs: &[Vec<u8>]) {
    fs::create_dir_all(dir).unwrap();
    (0..).zip(inputs).for_each(|(number, input)| fs::write(dir.join(format!("{number:03}")), input).unwrap());
}

fn report(panic: &PanicHookInfo<'_>) {
    allocator::stop_watching();
    let place = panic.location().map(ToString::to_string).unwrap_or_default();
    if !IS_UNWINDING.replace(true) && PLACES.with_borrow_mut(|places| places.insert(place)) {
        let dir = subdir(&format!("findings/panic-{}", PLACES.with_borrow(BTreeSet::len)));
        ROUND.with_borrow(|inputs| save(&dir, inputs));
        eprintln!("{}: {panic}\n{}", dir.display(), Backtrace::force_capture());
    }
}

unsafe extern "C" fn run(data: *const u8, len: usize) -> c_int {
    // SAFETY: libFuzzer keeps `len` bytes valid until this returns.
    let input = unsafe { std::slice::from_raw_parts(data, len) };
    let Some((&choice, rest)) = input.split_first() else { return REJECT };
    ROUND.with_borrow_mut(|inputs| inputs.push(input.into()));
    let is_last = ROUND.with_borrow(Vec::len) == round::INPUTS;
    let play = |Target(parts): &Target| {
        (parts[usize::from(choice) % parts.len()].run)(rest);
        is_last.then(round::end);
    };
    let outcome = allocator::within(MEMORY_BYTES_MAX, || catch_unwind(AssertUnwindSafe(|| TARGET.with_borrow(play))));
    if is_last || outcome.is_err() {
        _ = catch_unwind(round::end);
        ROUND.take();
        IS_UNWINDING.set(false);
    }
    if outcome.is_ok() { KEEP } else { REJECT }
}

#[test]
#[ignore = "tests/fuzz/run starts it"]
fn drive() {
    let name = variable("RINGMILL_FUZZ_TARGET");
    let target = super::target(&name).unwrap_or_else(|| panic!("no fuzz target is named {name}"));
    let seeds = (0..)
        .zip(&target.0)
        .flat_map(|(choice, part)| (part.seeds)().into_iter().map(move |seed| [&[choice], &seed[..]].concat()));
    save(&subdir("seeds"), &Vec::from_iter(seeds));
    TARGET.set(target);
    std::panic::set_hook(Box::new(report));
    // libFuzzer detects a hang only if SIGALRM reaches this thread, so the script blocks it for all threads.
    SigSet::from(Signal::SIGALRM).thread_unblock().unwrap();

    let words = variable("RINGMILL_FUZZ_ARGUMENTS");
    let words = Vec::from_iter(["fuzz"].into_iter().chain(words.lines()).map(|word| CString::new(word).unwrap()));
    let mut pointers = Vec::from_iter(words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]));
    let (mut count, mut arguments) = (words.len() as c_int, pointers.as_mut_ptr());
    // SAFETY: the arguments are `count` strings that outlive the call, followed by a null pointer.
    assert_eq!(unsafe { LLVMFuzzerRunDriver(&mut count, &mut arguments, run) }, 0);
}
