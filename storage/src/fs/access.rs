//! Who may read what marla writes.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown};
use std::path::Path;

use marla_common::{IoContext, Result};
use rustix::fs::{XattrFlags, getxattr, removexattr, setxattr};
use rustix::process::geteuid;

const ACCESS_LIST: &str = "system.posix_acl_access";
const FOR_OTHERS: u32 = 0o077;
const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;
/// The user that NFS makes of root.
const NOBODY: u32 = 65534;

/// Whether `path` itself, and not what it may link to, belongs to this user.
pub fn is_own(path: &Path) -> bool {
    let Ok(owner) = fs::symlink_metadata(path).map(|meta| meta.uid()) else { return false };
    // A file server may map this user to another id. The owner of a file made just now shows which.
    let owner_of_new_file = || {
        let trial = super::temporary_name(path);
        let owner = File::create_new(&trial).and_then(|file| file.metadata()).map(|meta| meta.uid());
        super::discard(&trial);
        owner.ok()
    };
    owner == geteuid().as_raw() || owner_of_new_file() == Some(owner)
}

/// If others may write in this folder, sets its sticky bit, so that they cannot rename or remove this user's entries.
pub fn protect_entries(folder: &Path) {
    if let Ok(mode) = fs::metadata(folder).map(|meta| meta.mode())
        && mode & WRITABLE_BY_OTHERS != 0
    {
        let _ = fs::set_permissions(folder, Permissions::from_mode(mode | STICKY));
    }
}

/// Refuses a file that another user may have put in place of one of the job's.
///
/// Anyone who may write beside a job directory could swap it for one whose files hold their own commands. For this
/// user to read those files, they would have to be readable by others, and marla's own files never are. So a file is
/// accepted if this user owns it, or if only its owner can read it, which is how it looks when a file server maps
/// ids.
pub fn refuse_if_planted(file: File) -> io::Result<File> {
    let (meta, user) = (file.metadata()?, geteuid());
    let only_owner_reads = meta.mode() & FOR_OTHERS == 0 && (!user.is_root() || meta.uid() >= NOBODY);
    if meta.uid() == user.as_raw() || only_owner_reads {
        return Ok(file);
    }
    Err(io::Error::other("it belongs to another user, who may have swapped the job directory"))
}

/// Makes a folder that only this user can enter. Returns false if the filesystem cannot keep others out.
pub fn make_private_folder(path: &Path) -> Result<bool> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).doing("create", path)?;
    let mode = || fs::metadata(path).map(|meta| meta.mode()).doing("read", path);
    let before = mode()?;
    Ok(before & FOR_OTHERS == 0
        || fs::set_permissions(path, Permissions::from_mode(before & !FOR_OTHERS)).is_ok()
            && mode()? & FOR_OTHERS == 0)
}

/// Gives `new` the group, mode and access list of `old`, which it is about to replace. Does nothing without an `old`.
pub fn copy_access(old: &Path, new: &Path) -> io::Result<()> {
    let Ok(meta) = fs::metadata(old) else { return Ok(()) };
    let present = fs::metadata(new)?;
    let has_group = present.gid() == meta.gid() || chown(new, None, Some(meta.gid())).is_ok();
    // If there is an access list, the mode's group bits are only its mask. Copied without the list, they could let in
    // more users.
    let mut list = vec![0; 1 << 16];
    let has_list = match getxattr(old, ACCESS_LIST, &mut list[..]) {
        Ok(length) => setxattr(new, ACCESS_LIST, &list[..length], XattrFlags::empty()).is_ok(),
        Err(_) => {
            let _ = removexattr(new, ACCESS_LIST);
            true
        }
    };
    // If the group or the list could not be copied, the group's rights are dropped, so that they do not go to another
    // group.
    let kept = if has_group && has_list { 0o777 } else { 0o707 } | if meta.is_dir() { 0o3000 } else { 0 };
    match fs::set_permissions(new, Permissions::from_mode(meta.mode() & kept)) {
        // A filesystem without modes shows the same one for every file.
        Err(_) if present.mode() == meta.mode() => Ok(()),
        result => result,
    }
}
