//! Removes the files of work that failed before its commit, so that retries do not fill the store.

use std::sync::Mutex;

use super::Store;

pub(crate) struct Uncommitted {
    store: Store,
    names: Mutex<Vec<String>>,
}

impl Uncommitted {
    pub fn new(store: Store) -> Self {
        Self { store, names: Mutex::default() }
    }

    pub fn add(&self, name: String) {
        self.names.lock().unwrap().push(name);
    }

    pub fn has(&self, name: &String) -> bool {
        self.names.lock().unwrap().contains(name)
    }

    /// A snapshot that names the files is about to be sent. If it does not land, the sweep finds them.
    pub fn keep(&self) {
        self.names.lock().unwrap().clear();
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        let (store, names) = (self.store.clone(), std::mem::take(self.names.get_mut().unwrap()));
        if let Some(runtime) = tokio::runtime::Handle::try_current().ok().filter(|_| !names.is_empty()) {
            runtime.spawn(async move { store.delete(names).await });
        }
    }
}
