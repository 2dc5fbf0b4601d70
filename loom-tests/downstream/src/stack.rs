//! A Treiber stack. The cell does all the memory management, so there is no `unsafe`.

use tenure::{AtomicOptionForeignPtr, ForeignPtr, OwnedRef};

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// `push` stores where it should compare and exchange.
    LostUpdate,
    /// `pop` forgets its reference to the node.
    Leak,
}

struct Node {
    value: usize,
    below: Option<ForeignPtr<Node>>,
}

pub struct Stack {
    top: AtomicOptionForeignPtr<Node>,
    fault: Fault,
}

impl Stack {
    pub fn new(fault: Fault) -> Self {
        let top = AtomicOptionForeignPtr::empty();
        Self { top, fault }
    }

    pub fn push(&self, value: usize) {
        loop {
            let top = self.top.load_full();
            let below = top.as_ref().map(OwnedRef::handle);
            let node = Some(ForeignPtr::new(Node { value, below }));
            if self.fault == Fault::LostUpdate {
                return self.top.store(node).expect("a new object is open");
            }
            if self.top.compare_exchange(top.as_deref(), node).is_ok() {
                return;
            }
        }
    }

    pub fn pop(&self) -> Option<usize> {
        let popped = self.top.update(|top| top?.below.clone());
        let node = popped.expect("no node is ever closed")?;
        let value = node.value;
        if self.fault == Fault::Leak {
            std::mem::forget(node);
        }
        Some(value)
    }
}
