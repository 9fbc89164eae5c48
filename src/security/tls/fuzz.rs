//! Principal mapping rules, for the fuzz target `properties`.

use super::principal::Rules;
use crate::testing::fuzz::{Part, joined, pieces};

/// The rules, and then the subjects that they are applied to.
pub fn mapping_rules() -> Part {
    let seeds = || {
        let rules = [r"RULE:^CN=(.*?),OU=(\w+).*$/$1@$2/L, DEFAULT", r"RULE:(?<n>[a-z\/]+)\d{2}/${n}\$\//U,RULE:.*/x/"];
        rules.map(|rules| joined([rules, "CN=Carol,OU=ops,O=Zürich", "a/b12"])).into()
    };
    Part::new("mapping rules", seeds, |input| {
        let mut texts = pieces(input).map(String::from_utf8_lossy);
        let Ok(rules) = Rules::parse(&texts.next().unwrap_or_default()) else { return false };
        texts.all(|subject| rules.apply(&subject).is_some())
    })
}
