"""An operator's notes, which are kept with the culture and not with a session."""

from bioloop.calibration.profile import Profile
from bioloop.record.session import Session


def notes_on(session: Session) -> list[str]:
    """Each with its time. None where this machine has no profile of the culture."""
    profile = Profile.find(culture) if (culture := session.manifest["culture"]) else None
    notes = [entry for entry in (profile.history() if profile else []) if entry.kind == "note"]
    return [f"{note.time[:19].replace('T', ' ')} UTC: {note.text}" for note in notes]
