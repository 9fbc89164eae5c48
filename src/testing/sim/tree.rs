//! The folders of a disk: the names that a reader sees, those that are durable, and the changes between the two.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use super::contents::{Contents, Stamp, luck};
use super::executor::Executor;
use crate::host::{BLOCK, Entry, Instant};

type Shared<T> = Rc<RefCell<T>>;
type Names = BTreeMap<String, Node>;

#[derive(Clone)]
enum Node {
    File(Shared<Contents>),
    Folder(Shared<Folder>),
}

/// Lands whole or not at all, so a rename within one folder is atomic.
struct Change {
    removed: Option<String>,
    added: Option<(String, Node)>,
    completes: Instant,
}

impl Change {
    fn apply(&self, names: &mut Names) {
        if let Some(name) = &self.removed {
            names.remove(name);
        }
        names.extend(self.added.clone());
    }
}

#[derive(Default)]
struct Folder {
    visible: Names,
    durable: Names,
    unsynced: Vec<Change>,
}

impl Folder {
    fn change(&mut self, removed: Option<String>, added: Option<(String, Node)>, stamp: Stamp) {
        let change = Change { removed, added, completes: stamp.completes };
        change.apply(&mut self.visible);
        self.unsynced.push(change);
    }

    /// Also syncs whatever came before the last change that is covered, so that changes to one name keep their order.
    fn sync(&mut self, began: Instant) {
        let covered = self.unsynced.iter().rposition(|change| change.completes <= began).map_or(0, |last| last + 1);
        self.unsynced.drain(..covered).for_each(|change| change.apply(&mut self.durable));
    }

    fn cut_power(&mut self, executor: &Executor) {
        let mut lands = luck(executor);
        self.unsynced.drain(..).filter(|_| lands()).for_each(|change| change.apply(&mut self.durable));
        self.visible = self.durable.clone();
    }
}

/// Relative paths start from the root too.
#[derive(Default)]
pub struct Tree(Shared<Folder>);

impl Tree {
    pub fn file(&self, path: &Path) -> io::Result<Shared<Contents>> {
        match self.find(path)? {
            Node::File(file) => Ok(file),
            Node::Folder(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub fn create_file(&self, path: &Path, stamp: Stamp) -> io::Result<Shared<Contents>> {
        if self.find(path).is_err() {
            self.add(path, Node::File(Rc::default()), stamp)?;
        }
        self.file(path)
    }

    pub fn create_folder(&self, path: &Path, has_room: bool, stamp: Stamp) -> io::Result<bool> {
        match self.find(path) {
            Ok(Node::Folder(_)) => Ok(false),
            Ok(Node::File(_)) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) if has_room => self.add(path, Node::Folder(Rc::default()), stamp).map(|()| true),
            Err(_) => self.place_of(path).and(Err(ErrorKind::StorageFull.into())),
        }
    }

    pub fn remove_file(&self, path: &Path, stamp: Stamp) -> io::Result<()> {
        self.file(path)?;
        let (folder, name) = self.place_of(path)?;
        folder.borrow_mut().change(Some(name), None, stamp);
        Ok(())
    }

    pub fn remove_folder(&self, path: &Path, stamp: Stamp) -> io::Result<()> {
        if !self.folder(path)?.borrow().visible.is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        let (parent, name) = self.place_of(path)?;
        parent.borrow_mut().change(Some(name), None, stamp);
        Ok(())
    }

    pub fn rename(&self, from: &Path, to: &Path, stamp: Stamp) -> io::Result<()> {
        let node = self.find(from)?;
        match (&node, self.find(to)) {
            (Node::File(_), Ok(Node::Folder(_))) => return Err(ErrorKind::IsADirectory.into()),
            (Node::Folder(_), Ok(Node::File(_))) => return Err(ErrorKind::NotADirectory.into()),
            (_, Ok(Node::Folder(old))) if !old.borrow().visible.is_empty() => {
                return Err(ErrorKind::DirectoryNotEmpty.into());
            }
            _ => {}
        }
        let ((source, old_name), (target, new_name)) = (self.place_of(from)?, self.place_of(to)?);
        let mut removed = Some(old_name);
        if !Rc::ptr_eq(&source, &target) {
            source.borrow_mut().change(removed.take(), None, stamp);
        }
        target.borrow_mut().change(removed, Some((new_name, node)), stamp);
        Ok(())
    }

    pub fn destroy(&self, path: &Path) -> io::Result<()> {
        let (folder, name) = self.place_of(path)?;
        let folder = &mut *folder.borrow_mut();
        folder.visible.remove(&name).ok_or(ErrorKind::NotFound)?;
        folder.unsynced.clear();
        folder.durable = folder.visible.clone();
        Ok(())
    }

    pub fn sync_folder(&self, path: &Path, began: Instant) -> io::Result<()> {
        self.folder(path).map(|folder| folder.borrow_mut().sync(began))
    }

    pub fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let entry = |(name, node): (&String, &Node)| match node {
            Node::File(file) => Entry { name: name.clone(), is_folder: false, len: file.borrow().len() },
            Node::Folder(_) => Entry { name: name.clone(), is_folder: true, len: BLOCK as u64 },
        };
        Ok(self.folder(path)?.borrow().visible.iter().map(entry).collect())
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        self.walk(|path, node| paths.extend(matches!(node, Node::File(_)).then(|| path.to_owned())));
        paths
    }

    pub fn link(&self, existing: &Path, new: &Path) -> io::Result<()> {
        let (file, (folder, name)) = (self.file(existing)?, self.place_of(new)?);
        let folder = &mut *folder.borrow_mut();
        folder.visible.insert(name.clone(), Node::File(file.clone()));
        folder.durable.insert(name, Node::File(file));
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
            Node::Folder(_) => used += BLOCK as u64,
        });
        used
    }

    /// The kernel completes what a dead process had under way, so the next sync covers it.
    pub fn finish_writes(&self) {
        self.walk(|_, node| match node {
            Node::File(file) => file.borrow_mut().finish_writes(),
            Node::Folder(folder) => {
                folder.borrow_mut().unsynced.iter_mut().for_each(|change| change.completes = Instant::default());
            }
        });
    }

    pub fn cut_power(&self, executor: &Executor) {
        self.walk(|_, node| match node {
            Node::File(file) => file.borrow_mut().tear_unsynced(executor),
            Node::Folder(folder) => folder.borrow_mut().cut_power(executor),
        });
    }

    /// Visits each folder before it looks at what that holds.
    fn walk(&self, mut visit: impl FnMut(&Path, &Node)) {
        let mut waiting = vec![(PathBuf::from("/"), Node::Folder(self.0.clone()))];
        while let Some((path, node)) = waiting.pop() {
            visit(&path, &node);
            if let Node::Folder(folder) = node {
                waiting
                    .extend(folder.borrow().visible.iter().rev().map(|(name, node)| (path.join(name), node.clone())));
            }
        }
    }

    fn find(&self, path: &Path) -> io::Result<Node> {
        let mut names = path.components().filter(|part| matches!(part, Component::Normal(_)));
        names.try_fold(Node::Folder(self.0.clone()), |node, name| match node {
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
            Node::Folder(folder) => {
                let found = folder.borrow().visible.get(&*name.as_os_str().to_string_lossy()).cloned();
                found.ok_or(ErrorKind::NotFound.into())
            }
        })
    }

    fn folder(&self, path: &Path) -> io::Result<Shared<Folder>> {
        match self.find(path)? {
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
            Node::Folder(folder) => Ok(folder),
        }
    }

    /// The folder that holds `path`, and its name there.
    fn place_of(&self, path: &Path) -> io::Result<(Shared<Folder>, String)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.folder(parent)?, name.to_string_lossy().into_owned()))
    }

    fn add(&self, path: &Path, node: Node, stamp: Stamp) -> io::Result<()> {
        let (folder, name) = self.place_of(path)?;
        folder.borrow_mut().change(None, Some((name, node)), stamp);
        Ok(())
    }
}
