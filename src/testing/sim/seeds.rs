//! Runs a randomized test for many seeds, on all CPUs.
//!
//! `RINGMILL_SEEDS=100..2000` or `RINGMILL_SEEDS=7` overrides a test's default seeds.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::thread;

/// Unoptimized futures need more than the default thread stack.
const STACK_BYTES: usize = 16 << 20;

/// Returns the result of each seed, in order. If any seed panics, the rest still run, and this then panics with all
/// failures.
pub fn for_seeds<T: Send>(usual: Range<u64>, run: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let seeds = std::env::var("RINGMILL_SEEDS").map_or(usual, |text| {
        parse(&text).unwrap_or_else(|| panic!("RINGMILL_SEEDS looks like 7 or 100..200, not like {text}"))
    });
    run_seeds(seeds, run).unwrap_or_else(|report| panic!("{report}"))
}

fn parse(text: &str) -> Option<Range<u64>> {
    let seeds = match text.split_once("..") {
        Some((first, end)) => first.parse().ok()?..end.parse().ok()?,
        None => text.parse().ok().map(|seed: u64| seed..seed.saturating_add(1))?,
    };
    (!seeds.is_empty()).then_some(seeds)
}

fn run_seeds<T: Send>(seeds: Range<u64>, run: impl Fn(u64) -> T + Sync) -> Result<Vec<T>, String> {
    let (left, results) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || left.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next() {
            let result = catch_unwind(AssertUnwindSafe(|| run(seed))).map_err(|panic| message_of(&*panic));
            results.lock().unwrap().push((seed, result));
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).unwrap();
        }
    });
    let mut results = results.into_inner().unwrap();
    results.sort_by_key(|(seed, _)| *seed);
    let line = |(seed, result): &(u64, Result<T, String>)| Some(format!("\nseed {seed}: {}", result.as_ref().err()?));
    let failures: Vec<_> = results.iter().filter_map(line).collect();
    if !failures.is_empty() {
        return Err(format!("{} of {} seeds failed:{}", failures.len(), results.len(), failures.concat()));
    }
    Ok(results.into_iter().flat_map(|(_, result)| result).collect())
}

fn message_of(panic: &dyn Any) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    text.unwrap_or("a panic").into()
}

#[test]
fn every_failed_seed_is_reported() {
    assert_eq!(run_seeds(3..6, |seed| 2 * seed), Ok(vec![6, 8, 10]));
    let report = run_seeds(0..5, |seed| assert!(seed % 2 == 0, "odd")).unwrap_err();
    assert_eq!(report, "2 of 5 seeds failed:\nseed 1: odd\nseed 3: odd");
    assert_eq!(["7", "1..3", "3..3", "many"].map(parse), [Some(7..8), Some(1..3), None, None]);
}
