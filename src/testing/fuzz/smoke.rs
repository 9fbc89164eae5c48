//! What `cargo test` does with each target, so that neither it nor its seeds can rot.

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
    let stretch = start..input.len().min(start + (1 << rng.u8(..4)));
    match rng.u8(..6) {
        0 => drop(input.drain(stretch)),
        1 => input.insert(start, rng.u8(..)),
        2 => input[stretch].fill(0xff),
        3 => input[stretch].fill(0),
        _ => input[stretch].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
    }
}
