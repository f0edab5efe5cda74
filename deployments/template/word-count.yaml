name: word-count
description: Count the words of a text, with the piece in pieces.py.
inputs:
  text: {type: string, default: Say what you want done, description: The text to count.}
# Once deployed, this would also run it each weekday at 9:
# triggers:
#   - {type: schedule, with: {cron: "0 9 * * 1-5"}}
nodes:
  counted:
    type: count_words
    with: {text: "{{ input.text }}"}
outputs:
  words: "{{ counted }}"
