name: hello
description: Greet someone. It needs no key and no network.
inputs:
  who: {type: string, default: world, description: Whom to greet.}
  times: {type: integer, default: 1, minimum: 1, maximum: 10, description: How often.}
nodes:
  greeting:
    type: set
    with:
      text: "{% for n in range(input.times) %}Hello, {{ input.who }}! {% endfor %}"
outputs:
  greeting: "{{ greeting.text | trim }}"
