//! Checks that imports run one way: a module uses only the modules listed before it. Test code is exempt.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Lowest first.
const LAYERS: &[&str] = &[
    "model",
    "config",
    "host",
    "protocol::checksum",
    "protocol::wire",
    "protocol::record",
    "protocol::framing",
    "protocol::transport",
    "metrics",
    "security",
    "storage",
    "cluster::metadata",
    "cluster::raft",
    "cluster::controller",
    "cluster::driver",
    "replica::producer_state",
    "replica::isr",
    "replica::partition",
    "replica::manager",
    "replica::replication",
    "coordinator::rpc",
    "coordinator::runtime",
    "coordinator::share",
    "coordinator::group",
    "coordinator::transaction",
    "coordinator::lost_records",
    "server::api",
    "server::shard",
    "server::node",
    "runtime",
    "cli",
    "testing",
];

fn layer_of(module: &str) -> Option<usize> {
    let module = format!("{module}::");
    LAYERS.iter().position(|layer| module.starts_with(&format!("{layer}::")))
}

/// The paths in `source` that lead from `module` to a higher layer, or to no single layer.
fn upward_imports(module: &str, source: &str) -> Vec<String> {
    let own = layer_of(module).unwrap_or_else(|| panic!("{module} is in no layer: add it to LAYERS"));
    let test_item = Regex::new(r"(?m)^#\[(?:cfg\(test\)|test)\]\n(?:[^{;]*;|(?s:.*?)\n\})").unwrap();
    let path = Regex::new(r"(?-u)\b(?:crate|super)::[\w:]*").unwrap();
    let source = test_item.replace_all(source, "");
    let resolve = |path: &str| {
        let mut resolved = Vec::from_iter(module.split("::"));
        for segment in path.split("::") {
            match segment {
                "crate" => resolved.clear(),
                "super" => _ = resolved.pop(),
                name => resolved.push(name),
            }
        }
        resolved.join("::")
    };
    let paths = path.find_iter(&source).map(|found| resolve(found.as_str()));
    paths.filter(|path| layer_of(path).is_none_or(|layer| layer > own)).collect()
}

fn source_files(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { source_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn no_import_goes_upward() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut violations = Vec::new();
    for file in source_files(&root) {
        let relative = file.strip_prefix(&root).unwrap().with_extension("");
        let module = relative.to_str().unwrap().trim_end_matches("/mod").replace('/', "::");
        let is_test = module.split("::").any(|name| ["tests", "testing", "fuzz"].contains(&name));
        let only_declares_modules =
            ["lib", "main"].contains(&&*module) || LAYERS.iter().any(|layer| layer.starts_with(&format!("{module}::")));
        if !is_test && !only_declares_modules {
            let imports = upward_imports(&module, &fs::read_to_string(&file).unwrap());
            violations.extend(imports.iter().map(|import| format!("{module} imports {import}")));
        }
    }
    assert_eq!(violations, [""; 0]);
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let found = |source| upward_imports("replica::isr::followers", source);
    assert_eq!(found("use crate::server::api::Api;"), ["server::api::Api"]);
    assert_eq!(found("fn f() { crate::runtime::now() }"), ["runtime::now"]);
    assert_eq!(found("use super::super::partition::Partition;"), ["replica::partition::Partition"]);
    assert_eq!(found("use crate::replica::{isr, manager};"), ["replica::"]);
    assert_eq!(found("use crate::storage::Log;\nuse super::Selector;"), [""; 0]);
    assert_eq!(found("#[cfg(test)]\nmod tests {\n    use crate::cli;\n}\nuse crate::cli::main;"), ["cli::main"]);
}
