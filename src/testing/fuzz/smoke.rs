//! The smoke test that `cargo test` runs for each target, so that targets and seeds keep working.

use fastrand::Rng;

use super::{Target, round};

pub fn test(target: &Target) {
    let rng = &mut Rng::with_seed(1);
    for part in &target.0 {
        let seeds = (part.seeds)();
        for seed in &seeds {
            assert!((part.run)(seed), "{} refuses its seed {}", part.name, seed.escape_ascii());
        }
        round::end();
        for count in 1..=part.mutations {
            let mut input = rng.choice(&seeds).expect("a part has seeds").clone();
            (0..rng.u8(1..4)).for_each(|_| mutate(rng, &mut input));
            (part.run)(&input);
            if count % (4 * round::INPUTS) == 0 {
                round::end();
            }
        }
        round::end();
    }
}

fn mutate(rng: &mut Rng, input: &mut Vec<u8>) {
    let start = rng.usize(..=input.len());
    let range = start..input.len().min(start + (1 << rng.u8(..4)));
    match rng.u8(..6) {
        0 => drop(input.drain(range)),
        1 => input.insert(start, rng.u8(..)),
        2 => input[range].fill(0xff),
        3 => input[range].fill(0),
        _ => input[range].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
    }
}
