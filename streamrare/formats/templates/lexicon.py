"""The words that a template keeps, and the roles of those that affect their neighbors.

The lexicon decides the symbol of every template. Adding or removing a word turns the templates that hold it
into new symbols for every stored state, so it changes only with the state format.
"""

from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

KNOWN, GRAMMAR, VALUE, UNIT, ACCOUNT, OWNER_KEY, SECRET_KEY, MESSAGE_KEY, PREPOSITION, EXTENSION = (
    1 << bit for bit in range(10)
)
ROLE_MASK = 2**10 - 1
TABLE_SIZE = 1 << 14
HASH_MULTIPLIER = 0x9E3779B97F4A7C15

_ROLES = {
    # Never a name, even after "user".
    KNOWN | GRAMMAR: """
        a after agent already an and are as at by can cannot could data did does for from has id if in input
        is login logout may must name no not of on or profile request should signup space that the to unknown
        was were when while will with without
    """,
    # Always variable.
    VALUE: """
        true false jan feb mar apr jun jul aug sep sept oct nov dec january february march april june july
        august september october november december mon tue wed thu fri sat sun monday tuesday wednesday
        thursday friday saturday sunday utc gmt cet cest est edt pst pdt
    """,
    # Part of the number before it.
    UNIT: "b kb mb gb tb kib mib gib tib ns us ms s sec secs min mins h am pm",
    # A name after a preposition, as in "password for root".
    ACCOUNT: """
        admin administrator anonymous apache backup bin daemon debian ftp git guest hadoop jenkins mail mysql
        nagios news nginx nobody operator oracle postgres root support sshd sys test ubuntu user uucp
    """,
    # The next word is a name.
    KNOWN | OWNER_KEY: "user username tenant customer",
    # The next word is a value if a colon separates them.
    KNOWN | SECRET_KEY: """
        account author code email host hostname id key login name owner pass passphrase passwd password pwd
        secret token
    """,
    # The value is a message itself.
    KNOWN | MESSAGE_KEY: "cause desc err error event exception message msg reason",
    KNOWN | PREPOSITION: "as by for",
    # The last part of a host name or a file name.
    EXTENSION: """
        app biz cloud co com conf csv de dev edu example gov html info internal io json lan local lock log net
        org pdf png service slice sock sql svc test tmp txt us xml yaml zip
    """,
}


@cache
def build_word_table() -> NDArray[np.uint64]:
    """Return an open-addressing table whose entries hold a word's hash above its role bits."""
    roles: dict[str, int] = {}
    for role, words in {KNOWN: files(__package__).joinpath("words.txt").read_text(), **_ROLES}.items():
        for word in words.split():
            roles[word] = roles.get(word, 0) | role
    table = [0] * TABLE_SIZE
    for word, role in roles.items():
        word_hash = 0
        for byte in word.encode():
            word_hash = (word_hash + byte) * HASH_MULTIPLIER % 2**64
        index = word_hash >> 50
        while table[index]:
            index = (index + 1) % TABLE_SIZE
        table[index] = word_hash & ~ROLE_MASK | role
    return np.array(table, np.uint64)
