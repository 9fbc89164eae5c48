//! The directory tree of a simulated disk: the visible entries, the durable entries, and the unsynced changes between
//! them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use super::contents::{Contents, OpStamp, random_persistence};
use super::executor::Executor;
use crate::host::{BLOCK, DirEntry, Instant};

type Shared<T> = Rc<RefCell<T>>;
type Names = BTreeMap<String, Node>;

#[derive(Clone)]
enum Node {
    File(Shared<Contents>),
    Dir(Shared<Dir>),
}

/// Persists fully or not at all, so a rename within one directory is atomic.
struct DirChange {
    removed: Option<String>,
    added: Option<(String, Node)>,
    completes: Instant,
}

impl DirChange {
    fn apply(&self, names: &mut Names) {
        if let Some(name) = &self.removed {
            names.remove(name);
        }
        names.extend(self.added.clone());
    }
}

#[derive(Default)]
struct Dir {
    visible: Names,
    durable: Names,
    unsynced: Vec<DirChange>,
}

impl Dir {
    fn change(&mut self, removed: Option<String>, added: Option<(String, Node)>, stamp: OpStamp) {
        let change = DirChange { removed, added, completes: stamp.completes };
        change.apply(&mut self.visible);
        self.unsynced.push(change);
    }

    /// Also persists all changes before the last covered one, so that changes to one name keep their order.
    fn sync(&mut self, began: Instant) {
        let covered = self.unsynced.iter().rposition(|change| change.completes <= began).map_or(0, |last| last + 1);
        self.unsynced.drain(..covered).for_each(|change| change.apply(&mut self.durable));
    }

    fn cut_power(&mut self, executor: &Executor) {
        let mut persists = random_persistence(executor);
        self.unsynced.drain(..).filter(|_| persists()).for_each(|change| change.apply(&mut self.durable));
        self.visible = self.durable.clone();
    }
}

/// Relative paths are also resolved from the root.
#[derive(Default)]
pub struct Tree(Shared<Dir>);

impl Tree {
    pub fn file(&self, path: &Path) -> io::Result<Shared<Contents>> {
        match self.find(path)? {
            Node::File(file) => Ok(file),
            Node::Dir(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub fn create_file(&self, path: &Path, stamp: OpStamp) -> io::Result<Shared<Contents>> {
        if self.find(path).is_err() {
            self.add(path, Node::File(Rc::default()), stamp)?;
        }
        self.file(path)
    }

    pub fn create_dir(&self, path: &Path, has_room: bool, stamp: OpStamp) -> io::Result<bool> {
        match self.find(path) {
            Ok(Node::Dir(_)) => Ok(false),
            Ok(Node::File(_)) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) if has_room => self.add(path, Node::Dir(Rc::default()), stamp).map(|()| true),
            Err(_) => self.parent_and_name(path).and(Err(ErrorKind::StorageFull.into())),
        }
    }

    pub fn remove_file(&self, path: &Path, stamp: OpStamp) -> io::Result<()> {
        self.file(path)?;
        let (dir, name) = self.parent_and_name(path)?;
        dir.borrow_mut().change(Some(name), None, stamp);
        Ok(())
    }

    pub fn remove_dir(&self, path: &Path, stamp: OpStamp) -> io::Result<()> {
        if !self.dir(path)?.borrow().visible.is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        let (parent, name) = self.parent_and_name(path)?;
        parent.borrow_mut().change(Some(name), None, stamp);
        Ok(())
    }

    pub fn rename(&self, from: &Path, to: &Path, stamp: OpStamp) -> io::Result<()> {
        let node = self.find(from)?;
        match (&node, self.find(to)) {
            (Node::File(_), Ok(Node::Dir(_))) => return Err(ErrorKind::IsADirectory.into()),
            (Node::Dir(_), Ok(Node::File(_))) => return Err(ErrorKind::NotADirectory.into()),
            (_, Ok(Node::Dir(old))) if !old.borrow().visible.is_empty() => {
                return Err(ErrorKind::DirectoryNotEmpty.into());
            }
            _ => {}
        }
        let ((source, old_name), (target, new_name)) = (self.parent_and_name(from)?, self.parent_and_name(to)?);
        let mut removed = Some(old_name);
        if !Rc::ptr_eq(&source, &target) {
            source.borrow_mut().change(removed.take(), None, stamp);
        }
        target.borrow_mut().change(removed, Some((new_name, node)), stamp);
        Ok(())
    }

    pub fn destroy(&self, path: &Path) -> io::Result<()> {
        let (dir, name) = self.parent_and_name(path)?;
        let dir = &mut *dir.borrow_mut();
        dir.visible.remove(&name).ok_or(ErrorKind::NotFound)?;
        dir.unsynced.clear();
        dir.durable = dir.visible.clone();
        Ok(())
    }

    pub fn sync_dir(&self, path: &Path, began: Instant) -> io::Result<()> {
        self.dir(path).map(|dir| dir.borrow_mut().sync(began))
    }

    /// Syncs the changes to every file and directory that completed by `began`.
    pub fn sync_all(&self, began: Instant) {
        self.walk(|_, node| match node {
            Node::File(file) => file.borrow_mut().sync(|stamp| stamp.completes <= began),
            Node::Dir(dir) => dir.borrow_mut().sync(began),
        });
    }

    /// The effect of a failed sync of every file.
    pub fn tear_unsynced_files(&self, executor: &Executor) {
        self.walk(|_, node| {
            if let Node::File(file) = node {
                file.borrow_mut().tear_unsynced(executor);
            }
        });
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<DirEntry>> {
        let entry = |(name, node): (&String, &Node)| {
            let (is_dir, len) = match node {
                Node::File(file) => (false, file.borrow().len()),
                Node::Dir(_) => (true, BLOCK as u64),
            };
            DirEntry { name: name.clone(), is_dir, len, is_on_other_device: false }
        };
        Ok(self.dir(path)?.borrow().visible.iter().map(entry).collect())
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        self.walk(|path, node| paths.extend(matches!(node, Node::File(_)).then(|| path.to_owned())));
        paths
    }

    pub fn link(&self, existing: &Path, new: &Path) -> io::Result<()> {
        let (file, (dir, name)) = (self.file(existing)?, self.parent_and_name(new)?);
        let dir = &mut *dir.borrow_mut();
        dir.visible.insert(name.clone(), Node::File(file.clone()));
        dir.durable.insert(name, Node::File(file));
        Ok(())
    }

    pub fn link_count(&self, file: &Shared<Contents>) -> u64 {
        let mut count = 0;
        self.walk(|_, node| count += u64::from(matches!(node, Node::File(other) if Rc::ptr_eq(other, file))));
        count
    }

    pub fn clear_read_errors(&self) {
        self.walk(|_, node| {
            if let Node::File(file) = node {
                file.borrow_mut().clear_read_errors();
            }
        });
    }

    pub fn used_bytes(&self) -> u64 {
        let mut used = 0;
        self.walk(|_, node| match node {
            Node::File(file) => used += file.borrow().used_bytes(),
            Node::Dir(_) => used += BLOCK as u64,
        });
        used
    }

    /// The kernel completes a dead process's in-flight operations, so the next fsync covers them.
    pub fn finish_writes(&self) {
        self.walk(|_, node| match node {
            Node::File(file) => file.borrow_mut().finish_writes(),
            Node::Dir(dir) => {
                dir.borrow_mut().unsynced.iter_mut().for_each(|change| change.completes = Instant::default());
            }
        });
    }

    pub fn cut_power(&self, executor: &Executor) {
        self.walk(|_, node| match node {
            Node::File(file) => file.borrow_mut().tear_unsynced(executor),
            Node::Dir(dir) => dir.borrow_mut().cut_power(executor),
        });
    }

    /// Visits each directory before reading its entries.
    fn walk(&self, mut visit: impl FnMut(&Path, &Node)) {
        let mut waiting = vec![(PathBuf::from("/"), Node::Dir(self.0.clone()))];
        while let Some((path, node)) = waiting.pop() {
            visit(&path, &node);
            if let Node::Dir(dir) = node {
                waiting.extend(dir.borrow().visible.iter().rev().map(|(name, node)| (path.join(name), node.clone())));
            }
        }
    }

    fn find(&self, path: &Path) -> io::Result<Node> {
        let mut names = path.components().filter(|part| matches!(part, Component::Normal(_)));
        names.try_fold(Node::Dir(self.0.clone()), |node, name| match node {
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
            Node::Dir(dir) => {
                let found = dir.borrow().visible.get(&*name.as_os_str().to_string_lossy()).cloned();
                found.ok_or(ErrorKind::NotFound.into())
            }
        })
    }

    fn dir(&self, path: &Path) -> io::Result<Shared<Dir>> {
        match self.find(path)? {
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
            Node::Dir(dir) => Ok(dir),
        }
    }

    /// The parent directory of `path`, and its file name.
    fn parent_and_name(&self, path: &Path) -> io::Result<(Shared<Dir>, String)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.dir(parent)?, name.to_string_lossy().into_owned()))
    }

    fn add(&self, path: &Path, node: Node, stamp: OpStamp) -> io::Result<()> {
        let (dir, name) = self.parent_and_name(path)?;
        dir.borrow_mut().change(None, Some((name, node)), stamp);
        Ok(())
    }
}
